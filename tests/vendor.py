"""A real HTTP vendor on 127.0.0.1, which bills rows and fails now and then."""

import json
import random
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, model, failing=0.0, latency=0.0):
        super().__init__(("127.0.0.1", 0), Handler)
        self.model, self.failing, self.latency = model, failing, latency
        self.sizes, self.n_failed, self.n_open, self.most_open = [], 0, 0, 0
        self.lock, self.random = threading.Lock(), random.Random(1)
        self.on_request = lambda: None
        self.refuses = lambda X: 0  # or the status to reply with
        self.client = Client(f"http://127.0.0.1:{self.server_port}")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, *request):
        """A killed client hangs up."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        X = pd.DataFrame(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if status := server.refuses(X):
            return self.send_error(int(status))
        with server.lock:
            server.sizes.append(len(X))
            fails = server.random.random() < server.failing
            server.n_failed += fails
            server.n_open += 1
            server.most_open = max(server.most_open, server.n_open)
            server.on_request()
        time.sleep(server.latency)
        reply = json.dumps(server.model(X).tolist()).encode()
        with server.lock:
            server.n_open -= 1
        self.send_response([429, 503][server.n_failed % 2] if fails else 200)
        self.end_headers()
        return self.wfile.write(reply)

    def log_message(self, *message):
        pass


class Client:
    def __init__(self, url):
        self.url = url

    def predict(self, X):
        body = json.dumps({name: list(X[name].to_numpy().tolist()) for name in X.columns})
        try:
            with DIRECT.open(self.url, body.encode()) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            error.close()
            raise
