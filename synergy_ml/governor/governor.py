"""Decides one device's setting from what it hears. It has no thread, lock, clock or I/O."""

import math
import random
from collections import defaultdict, deque
from collections.abc import Iterable

from synergy_ml.core.events import Activity, Agreement, EnergyStep, Event, Reading, Upcoming
from synergy_ml.core.settings import Setting
from synergy_ml.core.work import Cap, Work
from synergy_ml.governor.account import Account
from synergy_ml.governor.choice import MixPart, Outlook, SettingEffects
from synergy_ml.governor.forecast import Forecast, Mix
from synergy_ml.governor.history import SettingHistory
from synergy_ml.governor.learner import Learner
from synergy_ml.governor.levers import Lever
from synergy_ml.governor.seen_clocks import SeenClocks

_DECIDE_EVERY_S = 0.1
_LEAST_STAY_S = 0.4  # so that a setting can be measured before it is left by choice
_IDLE_S, _IDLE_BETWEEN_BURSTS_S = 0.5, 3.0
_HOLD_SWITCHES = 10  # a stretch with a setting of its own lasts so many switch times
_SWITCH_PRICE = 0.5  # the share of a switch's time that is taken as lost
_LEAST_GAIN = 0.002
_HORIZON_S = 10.0
_MOST_UNMETERED = 10_000


class Governor:
    """Whoever switches the device adds each switch to `history`."""

    def __init__(self, lever: Lever, dwell_s: float, seed: int | None = None) -> None:
        self.lever, self.history, self.seen = lever, SettingHistory(), SeenClocks()
        self.wishes: dict[Work, Setting | None] = {}  # for the phases that ranks agree on
        self.is_idle = True
        self._dwell_s = self._patience_s = dwell_s
        self._chance = random.Random(seed)
        self._learners: dict[Work, Learner] = {}
        self._accounts: dict[Cap, Account] = {}
        self._options: dict[Work, tuple[object, SettingEffects]] = {}
        self._forecast = Forecast()
        self._unmetered: deque[Activity] = deque(maxlen=_MOST_UNMETERED)
        self._unread: dict[Work, None] = {}  # active since the last reading
        self._agreed: Agreement | None = None
        self._named: Setting | None = None
        self._run_s = self._last_run_s = 0.0  # for which it, and the one before, were asked for
        self._wanted: Setting | None = None
        self._decided_s = self._active_s = -math.inf

    def step(self, events: Iterable[Event], now_s: float) -> Setting | None:
        """The setting to ask for. None is untouched, which need not wait for a dwell."""
        for event in events:
            match event:
                case Activity():
                    self._hear_activity(event)
                case Upcoming():
                    self._hear_upcoming(event, now_s)
                case Reading():
                    self._hear_reading(event)
                case EnergyStep():
                    self._share_out(event)
        if now_s >= self._decided_s + _DECIDE_EVERY_S - 1e-6:
            self._decided_s, self._wanted = now_s, self._decide(now_s)
        is_early = now_s < self.history.since_s + self._dwell_s
        return self.history.setting if self._wanted and is_early else self._wanted

    @property
    def is_quarrelling(self) -> bool:
        """Whether short pieces of work have been naming different settings in turn."""
        return self._patience_s > self._dwell_s

    def learner(self, work: Work) -> Learner:
        if work not in self._learners:
            learner = self._learners[work] = Learner(work, self.lever, self.seen, self._chance)
            if work.cap and not work.named:
                new = Account(work.cap.max_slowdown)
                learner.account = self._accounts.setdefault(work.cap, new)
            self._charge_bystanders()
        return self._learners[work]

    def has_chosen(self, setting: Setting | None) -> bool:
        """Whether this is a setting of its lever that no work has named."""
        return setting in self.lever.places and all(w.named != setting for w in self._learners)

    def take_lever(self, lever: Lever) -> None:
        """What was learned of the other is dropped. The accounts stay."""
        self.lever, self._wanted = lever, None
        self.wishes.clear()
        for learner in self._learners.values():
            learner.take_lever(lever)

    def forget(self, works: Iterable[Work]) -> None:
        for work in works:
            self._forecast.forget(work)
            for table in (self._learners, self.wishes, self._options, self._unread):
                table.pop(work, None)
        kept = (each for each in self._unmetered if each.key in self._learners)
        self._unmetered = deque(kept, _MOST_UNMETERED)
        caps = {work.cap for work in self._learners}
        self._accounts = {cap: each for cap, each in self._accounts.items() if cap in caps}
        self._charge_bystanders()
        self._decided_s = -math.inf

    def _charge_bystanders(self) -> None:
        """Work that asked for nothing is slowed on another's behalf, and at its expense."""
        tightest = min(self._accounts.values(), key=lambda each: each.max_slowdown, default=None)
        for work, learner in self._learners.items():
            if not (work.cap or work.asks):
                learner.account = tightest

    def _hear_activity(self, activity: Activity) -> None:
        work, learner = activity.key, self.learner(activity.key)
        epoch = learner.epoch
        shares = self.history.shares(activity.start_s, activity.end_s, work.lag_s)
        learner.take_activity(activity, *shares)
        self._forecast.ran(work, activity.seconds)
        self._unmetered.append(activity)
        self._unread[work] = None
        if activity.seconds:
            self._active_s = max(self._active_s, activity.end_s)
        self._run_s += activity.seconds * (work.asks or self._agreed is not None)
        if learner.epoch is not epoch or (work.target and epoch.windows.may_end):
            self._decided_s = -math.inf

    def _hear_upcoming(self, upcoming: Upcoming, now_s: float) -> None:
        self.learner(upcoming.key)
        is_news = self._forecast.begin(upcoming.key, upcoming.expected_s, self._hold_s)
        if is_news or upcoming.key.named or upcoming.agreed != self._agreed:
            self._decided_s = -math.inf
        named = upcoming.agreed.setting if upcoming.agreed else upcoming.key.named
        if named != self._named and upcoming.key.asks:
            self._last_run_s, self._run_s = self._run_s if self._named else math.inf, 0.0
            self._named = named
        self._active_s, self._agreed = now_s, upcoming.agreed

    def _hear_reading(self, reading: Reading) -> None:
        if self._forecast.running and reading.time_s < self._active_s + _IDLE_S:
            self._unread[self._forecast.running] = None
        self.seen.add(reading)
        for work in self._unread:
            self._learners[work].take_reading(reading, self.history)
        self._unread = {}

    def _share_out(self, step: EnergyStep) -> None:
        span_s, times_s = step.end_s - step.start_s, defaultdict[Work, float](float)
        for activity in self._unmetered:
            overlap_s = min(activity.end_s, step.end_s) - max(activity.start_s, step.start_s)
            if overlap_s > 0 and activity.duty:
                times_s[activity.key] += overlap_s * (activity.key.bursts or activity.duty)
        later = (each for each in self._unmetered if each.end_s > step.end_s)
        self._unmetered = deque(later, _MOST_UNMETERED)
        shares = self.history.shares(step.start_s, step.end_s)
        whole_s = max(sum(times_s.values()), span_s)
        for work, seconds in times_s.items():
            self._learners[work].take_energy(step, seconds / whole_s, *shares)

    @property
    def _hold_s(self) -> float:
        """The shortest stretch that is worth a setting of its own."""
        switch_s = self.history.usual_switch_s
        return max(2 * (self._dwell_s + switch_s), _HOLD_SWITCHES * switch_s)

    def _decide(self, now_s: float) -> Setting | None:
        running, agreed = self._forecast.running, self._agreed
        idle_s = now_s - max(self._active_s, self.history.since_s)
        patience_s = _IDLE_BETWEEN_BURSTS_S if running and running.bursts else _IDLE_S
        self.is_idle = not running or idle_s > patience_s
        if not running or self.is_idle:
            return None
        mix, horizon_s = self._forecast.ahead(self._hold_s)
        if horizon_s < self._hold_s:
            mix, horizon_s = self._forecast.overall or mix, _HORIZON_S
        wish = running.named or self._choose(mix, horizon_s, now_s)
        if agreed:
            self.wishes[agreed.phase] = wish
        if agreed or running.named:
            return self._obey(agreed.setting if agreed else wish, now_s)
        return wish

    def _obey(self, named: Setting | None, now_s: float) -> Setting | None:
        """Short pieces of work that name different settings in turn are heard less and less."""
        if self._run_s >= self._dwell_s:
            self._patience_s = self._dwell_s
        if named != self.history.setting:
            if now_s < self.history.since_s + self._patience_s:
                return self.history.setting
            is_quarrel = max(self._last_run_s, self._run_s) < self._dwell_s
            self._patience_s *= 2 if is_quarrel else 1
        return named

    def _choose(self, mix: Mix, horizon_s: float, now_s: float) -> Setting | None:
        named = [work.named for work in mix if work.named]
        if sum(share for work, share in mix.items() if work.named) > 0.5:
            return self.history.setting if self.history.setting in named else named[0]
        lead = next((self._learners[work] for work in mix if work.target), None)
        dwell_s = max(self._dwell_s, self._agreed.expected_s if self._agreed else 0)
        if not lead or lead.wants_window(mix[lead.work], dwell_s):
            return None
        if not (self.seen.core_mhz(None) or lead.work.planned):
            return None
        return self.lever.settings[self._best_place(lead, mix, horizon_s, now_s)]

    def _best_place(self, lead: Learner, mix: Mix, horizon_s: float, now_s: float) -> int:
        outlook, present = self._outlook(mix), self.lever.places.get(self.history.setting)
        retry = self.lever.places.get(lead.take_retry()) if lead.is_measured else None
        if retry and outlook.covers(retry, reserve=2):
            return retry
        allowed = outlook.allowed(present)
        cost, best = outlook.cost, outlook.best(allowed)
        if (overall := self._forecast.overall) and overall.keys() != mix.keys():
            # A stretch leaves the setting that suits the whole run only if that pays for a switch.
            shared = self._outlook(overall).best(allowed)
            price = _SWITCH_PRICE * self.history.usual_switch_s / min(horizon_s, _HORIZON_S)
            best = best if cost[shared] - cost[best] > price else shared
        if present is None:
            return best
        stayed_s = now_s - self.history.since_s
        is_measuring = stayed_s < _LEAST_STAY_S + lead.work.lag_s and self._forecast.has_lasted(
            stayed_s
        )
        if present and is_measuring and (allowed[present] or outlook.covers(present)):
            return present
        return (
            present
            if allowed[present]
            and cost[present] - cost[best] <= _LEAST_GAIN + lead.stall_s / _HORIZON_S
            else best
        )

    def _outlook(self, mix: Mix) -> Outlook:
        parts = {}
        for work, share in mix.items():
            learner = self._learners[work]
            version = learner.version, learner.is_measured
            if work not in self._options or self._options[work][0] != version:
                self._options[work] = version, SettingEffects.of(learner)
            parts[learner] = MixPart(share, self._options[work][1])
        return Outlook(parts)
