"""Counts and times, in Prometheus's text format, under the names that TensorFlow Serving's dashboards use."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate

from tfthaw.proto import serving

DEFAULT_PATH = "/monitoring/prometheus/metrics"
_BOUNDS = [10 * 1.8**power for power in range(33)]  # microseconds

Labels = tuple[str, ...]


class _Times:
    def __init__(self) -> None:
        self.counts = [0] * (len(_BOUNDS) + 1)
        self.total = 0.0

    def add(self, seconds: float) -> None:
        microseconds = seconds * 1e6
        self.counts[bisect_left(_BOUNDS, microseconds)] += 1
        self.total += microseconds


class Metrics:
    """Only the event loop uses it, so it needs no lock."""

    def __init__(self) -> None:
        self.requests: Counter[tuple[str, int]] = Counter()  # by model and status code
        self.latency: defaultdict[Labels, _Times] = defaultdict(_Times)  # by model, API and protocol
        self.runtime_latency: defaultdict[Labels, _Times] = defaultdict(_Times)  # by model and API

    def text(self, gauges: Mapping[str, Mapping[tuple[tuple[str, str], ...], int]]) -> bytes:
        lines = ["# TYPE :tensorflow:serving:request_count counter"]
        for (model, code), count in self.requests.items():
            labels = {"model_name": model, "status": serving.Code.Name(code)}
            lines.append(_line(":tensorflow:serving:request_count", labels, count))
        lines += _histogram(":tensorflow:serving:request_latency", "entrypoint", self.latency)
        lines += _histogram(":tensorflow:serving:runtime_latency", "runtime", self.runtime_latency)
        for name, values in gauges.items():
            lines.append(f"# TYPE {name} gauge")
            lines += [_line(name, dict(pairs), value) for pairs, value in values.items()]
        return "\n".join([*lines, ""]).encode()


def _histogram(name: str, third_label: str, series: Mapping[Labels, _Times]) -> Iterator[str]:
    yield f"# TYPE {name} histogram"
    for values, times in series.items():
        labels = dict(zip(("model_name", "API", third_label), values, strict=True))
        bounds = [*(f"{bound:g}" for bound in _BOUNDS), "+Inf"]
        for bound, count in zip(bounds, accumulate(times.counts), strict=True):
            yield _line(f"{name}_bucket", {**labels, "le": bound}, count)
        yield _line(f"{name}_sum", labels, times.total)
        yield _line(f"{name}_count", labels, sum(times.counts))


def _line(name: str, labels: Mapping[str, str], value: float) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    pairs = ",".join(f'{key}="{text.translate(escapes)}"' for key, text in labels.items())
    return f"{name}{{{pairs}}} {value}"
