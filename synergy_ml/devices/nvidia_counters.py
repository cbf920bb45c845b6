"""NVIDIA's activity counters: GPM from Hopper on, and utilisation on every GPU."""

from synergy_ml.devices.device import ActivityCounters, Usage, optional
from synergy_ml.keeper import nvml
from synergy_ml.keeper.errors import DeviceError
from synergy_ml.keeper.nvml import call

_GRAPHICS_UTIL, _DRAM_BW_UTIL = 1, 10  # from nvml.h
_MEMORY_OVER_BANDWIDTH = 1.28  # seen on an H200


class UtilizationCounters(ActivityCounters):
    """Each reading is that of the driver's last period, which lasts from 1/6 s to 1 s."""

    resolution, saturation = 0.01 / _MEMORY_OVER_BANDWIDTH, 0.985 / _MEMORY_OVER_BANDWIDTH

    def __init__(self, handle: object) -> None:
        self._handle = handle

    def read(self) -> Usage | None:
        rates = optional(call, "nvmlDeviceGetUtilizationRates", self._handle)
        return rates and Usage(rates.gpu / 100, rates.memory / 100 / _MEMORY_OVER_BANDWIDTH)


class GpmCounters(ActivityCounters):
    """A sample may be 200 ms old. Making one raises DeviceError where there is no GPM."""

    lag_s = 0.2
    resolution, saturation = 0.0, 1.0

    def __init__(self, handle: object) -> None:
        self._handle = handle
        self._samples = [call("nvmlGpmSampleAlloc") for _ in range(2)]
        try:
            call("nvmlGpmSampleGet", handle, self._samples[0])
        except DeviceError:
            self.close()
            raise

    def read(self) -> Usage | None:
        before, after = self._samples
        query = nvml.library().c_nvmlGpmMetricsGet_t()
        query.version = nvml.library().NVML_GPM_METRICS_GET_VERSION
        query.numMetrics, query.sample1, query.sample2 = 2, before, after
        busy, dram = query.metrics[0], query.metrics[1]
        busy.metricId, dram.metricId = _GRAPHICS_UTIL, _DRAM_BW_UTIL
        try:
            call("nvmlGpmSampleGet", self._handle, after)
            self._samples.reverse()
            call("nvmlGpmMetricsGet", query)
            nvml.check(busy.nvmlReturn or dram.nvmlReturn)
        except DeviceError:
            return None
        is_sound = 0 <= busy.value <= 101 and 0 <= dram.value <= 100
        return Usage(min(busy.value / 100, 1.0), dram.value / 100) if is_sound else None

    def close(self) -> None:
        while self._samples:
            optional(call, "nvmlGpmSampleFree", self._samples.pop())
