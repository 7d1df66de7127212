"""Times Mem0 for speed.py. Runs in its own environment: pip install mem0ai sentence-transformers"""

import json
import os
import sys
import tempfile
import time
import uuid
from statistics import median

os.environ["MEM0_TELEMETRY"] = "False"

import corpus
import numpy as np
from mem0 import Memory

TIMED_ADDS = 200
MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def main(vectors_file):
    vectors = np.load(vectors_file)
    problems = [lesson["problem"] for lesson in corpus.lessons(len(vectors))]
    queries = corpus.queries(101)
    with tempfile.TemporaryDirectory() as folder:
        memory = Memory.from_config(
            {
                "embedder": {"provider": "huggingface", "config": {"model": MODEL}},
                "vector_store": {
                    "provider": "qdrant",
                    "config": {"path": f"{folder}/qdrant", "embedding_model_dims": 384},
                },
                # Never called: adds don't infer, and searches use no LLM.
                "llm": {
                    "provider": "openai",
                    "config": {"api_key": "unused", "openai_base_url": "http://127.0.0.1:1"},
                },
                "history_db_path": f"{folder}/history.db",
            }
        )
        started = time.perf_counter()
        for problem in problems[:TIMED_ADDS]:
            memory.add(problem, user_id="bench", infer=False)
        figures = {"adds_a_second": round(TIMED_ADDS / (time.perf_counter() - started), 1)}
        # The rest go in as ready vectors, unsynced, to save an hour. That is not timed.
        for collection in memory.vector_store.client._client.collections.values():
            collection.storage = None
        payloads = [{"data": problem, "user_id": "bench"} for problem in problems[TIMED_ADDS:]]
        memory.vector_store.insert(
            vectors[TIMED_ADDS:].tolist(), payloads, [str(uuid.uuid4()) for _ in payloads]
        )
        times = []
        for query in queries:
            started = time.perf_counter()
            found = memory.search(query, top_k=3, filters={"user_id": "bench"})
            times.append(time.perf_counter() - started)
            assert found["results"]
    print(json.dumps(figures | {"median_ms": median(times) * 1000}))


if __name__ == "__main__":
    main(*sys.argv[1:])
