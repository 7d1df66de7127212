import threading


class Shutdown(threading.Event):
    """Set once the service is stopping, when a request that still waits should answer as it can."""
