"""Vendors' real clients, each making one request to a server that fails it."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler

import aiohttp
import anthropic
import botocore.session
import httpx
import openai
import requests
from botocore.config import Config
from google import genai
from google.api_core import exceptions

from ..vendor import DIRECT

STREAM = {"Content-Type": "text/event-stream"}
CHAT = {"messages": [{"role": "user", "content": "text"}], "max_tokens": 5}


class Failing(BaseHTTPRequestHandler):
    """Gives the server's `reply` to every request, or hangs up if there is none."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.sizes.append(1)
        if self.server.reply:
            status, headers, error = self.server.reply
            # AWS reads its fields at the top.
            body = json.dumps({"error": error, **error}).encode()
            if headers == STREAM:
                body = b"event: error\ndata: %b\n\n" % body
            self.send_response(status)
            usual = {"Content-Length": len(body), "Content-Type": "application/json"}
            for name, value in (usual | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *message):
        pass


def by_openai(url, key="none"):
    with openai.OpenAI(base_url=url, api_key=key, max_retries=0) as client:
        client.chat.completions.create(model="m", messages=[])


def by_gemini(url, key="none"):
    with genai.Client(api_key=key, http_options={"base_url": url}) as client:
        client.models.generate_content(model="m", contents="text")


def by_google(url):
    raise exceptions.from_http_response(requests.post(url, timeout=5))


def by_botocore(url):
    client = botocore.session.get_session().create_client(
        "sagemaker-runtime",
        region_name="local",
        endpoint_url=url,
        aws_access_key_id="none",
        aws_secret_access_key="none",
        config=Config(retries={"total_max_attempts": 1}, defaults_mode="legacy"),
    )
    try:
        client.invoke_endpoint(EndpointName="m", Body=b"")
    finally:
        client.close()


def by_aiohttp(url):
    async def post():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.post(url)

    with ThreadPoolExecutor(1) as pool:  # a browser's test may have left a loop running
        pool.submit(asyncio.run, post()).result()


def by_openai_stream(url):
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        list(client.chat.completions.create(model="m", stream=True, **CHAT))


def by_anthropic(url, key="none"):
    with anthropic.Anthropic(base_url=url, api_key=key, max_retries=0) as client:
        client.messages.create(model="m", **CHAT)


def by_anthropic_stream(url):
    with anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as client:
        list(client.messages.create(model="m", stream=True, **CHAT))


def by_litellm(url, key="none", model="openai/m"):
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or its import would download one
    import litellm

    litellm.completion(model, api_base=url, api_key=key, max_retries=0, **CHAT)


def by_litellm_gemini(url, key="none"):
    by_litellm(url, key, "gemini/m")


def by_requests(url, key="none"):
    requests.post(url, headers={"X-Key": key}, timeout=5).raise_for_status()


def by_httpx(url, key="none"):
    httpx.post(url, headers={"X-Key": key}, timeout=5).raise_for_status()


def by_urllib(url):
    DIRECT.open(url, b"")
