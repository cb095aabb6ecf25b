"""The experiments of the SC-CE paper, repeated. Run: python -m benchmarks.study"""
