import gc
import os

# By default the collector runs several times in each request, and for a second in all at a start.
gc.set_threshold(5000)

# Both are read when their libraries are first imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Scoring multiplies tiny matrices, where waking BLAS threads costs more than it saves.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
