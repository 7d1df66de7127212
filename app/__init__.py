import os

# Both are read when their libraries are first imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Scoring multiplies tiny matrices, where waking BLAS threads costs more than it saves.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
