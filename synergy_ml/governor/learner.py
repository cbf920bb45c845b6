"""What has been measured of one kind of work, and what it has cost and saved so far."""

import math
import random
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median

import numpy as np

from synergy_ml.core.curves import Curve, Floats, TimedRun
from synergy_ml.core.events import Activity, EnergyStep, Reading
from synergy_ml.core.settings import Setting
from synergy_ml.core.work import Work
from synergy_ml.governor.account import Account
from synergy_ml.governor.history import SettingHistory
from synergy_ml.governor.levers import Lever, PowerLimitLever, Untouched
from synergy_ml.governor.priors import generic_power, rebased
from synergy_ml.governor.response import KNOTS, Excess, at_knots
from synergy_ml.governor.seen_clocks import SeenClocks
from synergy_ml.governor.series import BySetting, Quantity, Sample, Series, add_to
from synergy_ml.governor.traffic_watch import TrafficWatch
from synergy_ml.governor.windows import Windows

_TIME = Quantity(slope_doubt=0.35, least_change=0.04, slopes=(0.0, 1.0))
_POWER = Quantity(slope_doubt=0.5, least_change=0.07, slopes=(-2.5, 0.0))
_SAMPLE_S, _LONGEST_SAMPLE_S = 0.085, 3.0
_WARM_UP = 0.03  # under a cap, a baseline that is too slow would hide a loss
_LASTING_SAMPLES = 15
_SHORT_EPOCH_S = 2.5
_SURE = 2.0  # standard deviations: the account pays for this much more than the likeliest loss
_BEYOND_CLOCK, _BLINDING_SKEW = 0.15, 0.07
_MOVED = 0.03  # a level that has drifted so far brings the next window forward
_OTHER_CLOCK = 0.03
_BEYOND_SEEN_DROP = 1.25  # an H100 under a low limit is slower than its sampled clock says
_NOTICED_WITHIN_S = 0.6
_ALONE_S = 1.2  # after which the counters show no other work
_LEAST_STALL_S = 0.005
_STALLS_SHARE = 0.2  # of a cap, at most, goes to the switches around windows
_FIRST_PLANNED_WINDOW_S = 2.0


@dataclass
class Epoch:
    """The time from one change of the work to the next. Knowledge holds only within it."""

    windows: Windows
    untouched: Untouched | None = None  # fixed when a setting is first weighed
    drops: tuple[Floats, Floats] | None = None
    knots: dict[Setting | None, Floats] = field(default_factory=lambda: {None: at_knots(0.0)})
    ceiling_mhz: float = math.inf  # locks from here up did not hold
    booked: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)
    levels: Sequence[tuple[float, float]] = ()  # at the last window
    last_setting: Setting | None = None


class Learner:
    def __init__(self, work: Work, lever: Lever, device: SeenClocks, chance: random.Random) -> None:
        self.work, self.lever, self._device, self._chance = work, lever, device, chance
        self.account: Account | None = None
        self.epoch = Epoch(
            Windows(chance, _FIRST_PLANNED_WINDOW_S * bool(work.planned and not work.cap))
        )
        time, power = lever.prior(Untouched(lever.highest_mhz))
        of_time = replace(_TIME, warm_up=_WARM_UP) if work.cap else _TIME
        self.time = Series(of_time, time, self._at_knots, self._most_drop)
        self.power = Series(_POWER, power, self._at_knots, self._most_drop)
        self.seen, self._traffic = SeenClocks(), TrafficWatch()
        self.seconds: dict[Setting | None, float] = defaultdict(float)
        self.probed: dict[Setting | None, None] = {}
        self.has_metered = self.backed_off = False
        self.version = 0  # counts what it has learned
        self._retry, self._bursts = work.start, work.bursts
        self._sample_s, self._short_epochs = _SAMPLE_S, 0
        self._steepness = 1.0
        self._held_back: tuple[Setting, int] | None = None  # a limit, and too low a clock under it
        self._power_changes = 0  # samples in a row that showed one
        self._units_s: deque[float] = deque(maxlen=20)
        self._unfinished_s = self._usual_share = self._alone_s = self._metered_s = 0.0
        self._earlier_s = self._earlier_j = Excess()  # of earlier epochs

    @property
    def is_measured(self) -> bool:
        return self.time.response.samples > 0 and not self._is_overdue

    @property
    def exposure_s(self) -> float:
        """How long a change of the work can go unnoticed: the next units may be long ones."""
        units_s = max(3 * self._unit_s, 2 * min(max(self._units_s, default=0.0), self._overdue_s))
        return max(_NOTICED_WITHIN_S + self.work.lag_s, units_s, 3 * self._sample_s)

    @property
    def stall_s(self) -> float:
        """For how long the device has been seen to stand still in a switch."""
        stall_s = median(self.time.stalls) if self.time.stalls else 0.0
        return stall_s if stall_s > _LEAST_STALL_S else 0.0

    @property
    def power_w(self) -> float | None:
        """Untouched."""
        response = self.power.response
        return math.exp(response.level) if response.samples else None

    @property
    def untouched(self) -> Untouched:
        if not self.epoch.untouched:
            core_mhz = self.seen.top_mhz or self._device.top_mhz or self.lever.highest_mhz
            self.epoch.untouched = Untouched(core_mhz, self.power_w, self._steepness)
            self._expect(self.epoch.untouched)
        return self.epoch.untouched

    @property
    def drops(self) -> tuple[Floats, Floats]:
        """Of the lever's settings: for this work, and for the worst that it could turn into."""
        if self.epoch.drops is None:
            lever, untouched = self.lever, self.untouched
            self.epoch.drops = (
                np.array([lever.drop(each, untouched) for each in lever.settings]),
                np.array([lever.worst_drop(each, untouched) for each in lever.settings]),
            )
        return self.epoch.drops

    def effect(self) -> tuple[Excess, Excess]:
        """The seconds and the joules that it has taken beyond those of an untouched run."""
        seconds = self.time.excess
        longer = seconds.scaled(self.power_w or 0.0)
        if self.work.bursts:  # more busy time may lengthen the run, or only shorten its pauses
            longer += Excess.up_to(-longer.value)
        return self._earlier_s + seconds, self._earlier_j + self.power.excess + longer

    def prediction(self) -> Curve | None:
        """By its plan or model, with what the untouched device has shown of it."""
        work, dram_active = self.work, self._traffic.untouched
        if work.planned:
            return work.planned.curve
        run = None
        if (core_mhz := self.seen.core_mhz(None)) and (self.power_w or dram_active):
            setting = Setting(core_mhz, self.lever.default.mem_mhz)
            run = TimedRun(setting, 1.0, self.power_w, dram_active)
        return work.predict(run) if work.predict else None

    def take_lever(self, lever: Lever) -> None:
        self.lever, self.epoch.last_setting = lever, None
        self._begin_epoch()

    def take_retry(self) -> Setting | None:
        """Once: where it ran before the work changed, or in an earlier run."""
        retry, self._retry = self._retry, None
        return retry

    def take_activity(self, activity: Activity, shares: BySetting, switching: float) -> None:
        if self.work.bursts != self._bursts:  # its time is now measured in another way
            self._bursts = self.work.bursts
            self._units_s.clear()
            self._begin_epoch()
        if self.work.hides_steps:
            self.time.expect_cut_steps()
        self.time.sees_stalls = not self.work.lag_s and self.lever.name == "clock"
        if not self._unfinished_s and self.time.sample.ends_before(shares):
            self._close_time()
        seconds, sample = activity.seconds, self.time.sample
        self.epoch.windows.ran(seconds, untouched=shares.keys() == {None})
        add_to(self.seconds, shares, seconds)
        sample.spend(shares, seconds, seconds)
        sample.spoiled |= activity.kind == "unknown" or not self.work.measurable
        if activity.kind == "timed":
            sample.observe(shares, switching, seconds, seconds, activity.count)
            self._unfinished_s += seconds
            if not activity.count:
                if self._is_overdue:
                    self.time.write_off(sample)
                    self._book()
                return
        if self._unfinished_s and not sample.spoiled:
            self._units_s.append(self._unfinished_s)
        self._unfinished_s = 0.0
        if sample.seconds >= max(self._sample_s, activity.kind == "counted"):
            self._close_time()

    def take_energy(
        self, step: EnergyStep, share: float, shares: BySetting, switching: float
    ) -> None:
        """It had this `share` of the step. Unless that is all, or as usual, it proves nothing."""
        if self.power.sample.ends_before(shares):
            self._close_power()
        sample, seconds = self.power.sample, share * (step.end_s - step.start_s)
        sample.spend(shares, seconds, share * step.energy_j)
        self.has_metered = True
        is_alone = share > 0.9 and step.start_s == self._metered_s
        self._alone_s = self._alone_s + seconds if is_alone else 0.0
        self._metered_s = step.end_s
        self._usual_share += (share - self._usual_share) * (0.1 * share if self._usual_share else 1)
        if share > 0.97 or abs(share - self._usual_share) < 0.1 < 1 - self._usual_share:
            sample.observe(shares, switching, seconds, share * step.energy_j, seconds)
        if sample.seconds >= self._sample_s:
            self._close_power()

    def take_reading(self, reading: Reading, history: SettingHistory) -> None:
        self.seen.add(reading)
        if not reading.held:
            self.time.sample.spoiled = self.power.sample.spoiled = True
            self.epoch.ceiling_mhz = min(self.epoch.ceiling_mhz, reading.core_mhz or math.inf)
            self.epoch.windows.bring_forward()
            self.version += 1
        elif reading.setting and self._is_held_back_more(reading.setting):
            self._begin_epoch()
        elif reading.dram_active is not None and self._alone_s > _ALONE_S:
            lately = history.shares(reading.time_s - _ALONE_S, reading.time_s)[0]
            self._watch_traffic(reading.dram_active, reading.setting, lately)

    def wants_window(self, share: float, dwell_s: float) -> bool:
        epoch = self.epoch
        unit_s = max(self._unit_s, self._sample_s * (self._sample_s > _SAMPLE_S))
        least_gap_s = 2 * self.stall_s / _STALLS_SHARE / (self.work.max_slowdown or 0.05)
        if epoch.windows.end_if_enough(share, unit_s, self.work.lag_s, dwell_s, least_gap_s):
            if epoch.untouched and self.seen.has_left(epoch.untouched.core_mhz, _OTHER_CLOCK):
                self._begin_epoch()
                return True
            if (held_mhz := self.seen.least_mhz or 0) > epoch.ceiling_mhz * (1 + _OTHER_CLOCK):
                epoch.ceiling_mhz = held_mhz  # what throttled it has passed, as other work does
                self.version += 1
            if isinstance(self.lever, PowerLimitLever) and not epoch.levels:
                self._weigh_limits(self.lever)
            self.time.response.unproven = self.power.response.unproven = 0.0
            epoch.levels = self._levels
        return epoch.windows.is_due

    @property
    def _unit_s(self) -> float:
        """From one end of a unit to the next, or 0 if none has ended."""
        return median(list(self._units_s)[-5:]) if self._units_s else 0.0

    @property
    def _overdue_s(self) -> float:
        return 2.5 * self._unit_s + _NOTICED_WITHIN_S

    @property
    def _is_overdue(self) -> bool:
        return self._unfinished_s > self._overdue_s

    @property
    def _levels(self) -> list[tuple[float, float]]:
        """Of time and of power, each with its standard deviation."""
        return [
            (each.response.level, each.response.level_doubt) for each in (self.time, self.power)
        ]

    def _watch_traffic(self, traffic: float, setting: Setting | None, lately: BySetting) -> None:
        """Other work can take as long under a setting as this did, yet be much faster untouched."""
        if self._sample_s == _SAMPLE_S:
            if self.is_measured:
                curve = self.time.response.curve
                slowdowns = [curve @ self._at_knots({each: 1.0}) for each in lately]
                least, most = (traffic * math.exp(end(slowdowns)) for end in (min, max))
                self._after_sample(self._traffic.has_changed(least, most))
        elif not setting:
            self._traffic.add_to_range(traffic)
        else:  # any part of a cycle may follow the clock wholly, or not at all
            drop = max(self._most_drop(each) for each in (setting, *lately) if each)
            if self._traffic.has_left_range(traffic, traffic * math.exp(drop)):
                self._after_sample(has_changed=True)

    def _expect(self, untouched: Untouched) -> None:
        time, power = self.lever.prior(untouched)
        if self.lever.name == "clock" and (curve := self.prediction()):
            predicted = rebased(curve, untouched.core_mhz, KNOTS)
            time = time if self.work.cap else predicted.time  # a prediction must not loosen a cap
            power = (
                predicted.power + generic_power(KNOTS, time) - generic_power(KNOTS, predicted.time)
            )
        self.time.response.expect(time)
        self.power.response.expect(power)

    def _at_knots(self, amounts: BySetting) -> Floats:
        knots, total = self.epoch.knots, np.zeros(len(KNOTS))
        for setting, amount in amounts.items():
            if setting not in knots:
                knots[setting] = at_knots(self.lever.drop(setting, self.untouched))
            total += amount * knots[setting]
        return total

    def _is_held_back_more(self, setting: Setting) -> bool:
        lever, untouched = self.lever, self.epoch.untouched
        seen_mhz = self._device.lately_mhz(setting)
        if not (isinstance(lever, PowerLimitLever) and untouched and len(seen_mhz) > 3):
            return False
        if lever.steepness(setting, untouched, seen_mhz[-2]) == untouched.steepness:
            return False
        self._held_back = setting, seen_mhz[-2]
        return True

    def _weigh_limits(self, lever: PowerLimitLever) -> None:
        """After the first window, which shows the work's own power and clock."""
        if self._held_back and (top_mhz := self.seen.top_mhz):
            (setting, seen_mhz), self._held_back = self._held_back, None
            untouched = Untouched(top_mhz, None, self._steepness)
            self._steepness = lever.steepness(setting, untouched, seen_mhz)
        epoch = self.epoch
        epoch.untouched, epoch.drops, epoch.knots = None, None, {None: at_knots(0.0)}

    def _most_drop(self, setting: Setting) -> float:
        """Under a power limit, the clock that was seen says how far the device was held back."""
        lever, untouched = self.lever, self.untouched
        if not (setting.power_limit_w and (seen_mhz := self._device.lately_mhz(setting))):
            return lever.worst_drop(setting, untouched)
        seen_drop = _BEYOND_SEEN_DROP * math.log(untouched.core_mhz / seen_mhz[0])
        return max(lever.drop(setting, untouched), seen_drop)

    def _close_time(self) -> None:
        series, sample = self.time, self.time.sample
        has_changed = series.close_sample()
        if sample.observed_s.keys() == {None} and not (series.suspect or sample.spoiled):
            series.response.bias = self.work.resolution / math.sqrt(12)
        if sample.units and sample.is_clean and not series.suspect:
            self.probed[setting := next(iter(sample.observed_s))] = None
            self.epoch.last_setting = setting or self.epoch.last_setting
            self.epoch.windows.measured(0.0 if setting else sample.seconds)
        if has_changed and sample.observed_s.keys() == {None} and series.suspect < 0:
            # Untouched, it is faster than was thought. So it may have been since the last window.
            hidden_s = series.response.unproven * -math.expm1(series.suspect)
            series.unmeasured += Excess.up_to(min(hidden_s, series.worst))
        self._book()
        self._after_sample(has_changed, unnoticed_s=0.0)

    def _close_power(self) -> None:
        """A server's power follows its clients too, so only a lasting change is the work's."""
        self._power_changes = self._power_changes + 1 if self.power.close_sample() else 0
        self._after_sample(self._power_changes > _LASTING_SAMPLES * self.work.bursts)

    def _after_sample(self, has_changed: bool, unnoticed_s: float = _NOTICED_WITHIN_S) -> None:
        """For `unnoticed_s`, times that looked right may already have been another work's."""
        self.version += 1
        if has_changed:
            hidden_s = self.time.guess({self.epoch.last_setting: unnoticed_s}).above
            self.time.unmeasured += Excess(0.0, 0.0, 0.0, hidden_s)
            self._begin_epoch()
        for (then, doubt), (now, _) in zip(self.epoch.levels, self._levels, strict=False):
            if abs(now - then) > _MOVED + 2 * doubt:
                self.epoch.windows.bring_forward()

    def _book(self) -> None:
        """Measured time is paid at a loss that is all but certain, and the rest at the worst."""
        series, excess = self.time, self.time.response.excess
        # Some kernels slow by more than their clock, and very noisy samples would never show it.
        beyond = _BEYOND_CLOCK * min(series.response.skew / _BLINDING_SKEW, 1) ** 3
        beyond *= self._sample_s == _SAMPLE_S  # longer samples average a cycle out
        most_s = min(excess.interval(_SURE)[1], (1 + beyond) * series.worst)
        lost_s = max(excess.interval(1)[0], most_s, 0.0)
        totals = series.measured, lost_s, series.written_off, series.unmeasured.interval(0)[1]
        measured_s, lost_s, unmeasured_s, worst_s = (
            now - then for now, then in zip(totals, self.epoch.booked, strict=True)
        )
        self.epoch.booked, own = totals, self.work.cap is not None
        if self.account:
            self.account.book((measured_s - lost_s) * own, lost_s, earns=True)
            self.account.book((unmeasured_s - worst_s) * own, worst_s, earns=False)

    def _begin_epoch(self) -> None:
        for series in (self.time, self.power):
            series.write_off(series.sample)
        self._book()
        self._earlier_s, self._earlier_j = self.effect()
        self._retry = self.epoch.last_setting or self._retry
        self.backed_off |= self.epoch.last_setting is not None
        time, power = self.lever.prior(Untouched(self.lever.highest_mhz))
        self.time.restart(time, Sample(spoiled=self._unfinished_s > 0))
        self.power.restart(power, Sample())
        self._traffic.restart()
        self._fit_samples_to(self.epoch.windows.age_s)
        self.epoch, self.version = Epoch(Windows(self._chance)), self.version + 1

    def _fit_samples_to(self, epoch_s: float) -> None:
        """Work that keeps changing is taken to be a cycle, which longer samples average over."""
        is_short = epoch_s < _SHORT_EPOCH_S + 6 * self._sample_s
        self._short_epochs = self._short_epochs + 1 if is_short else 0
        if self._short_epochs >= 3 and self._sample_s < _LONGEST_SAMPLE_S:
            self._sample_s, self._short_epochs = max(2 * self._sample_s, 0.75), 1
            self.time.expect_cycle()
            self.power.expect_cycle()
