"""The share of a region that violates a property, by sampling. This is evidence, and never a proof.

Rare violations are reached by multilevel splitting (Webb, Rainforth, Teh and Kumar, 2019). A pilot run fixes
the levels. Each later run is then an independent and unbiased estimate, and their spread gives the interval's
lower end. Splitting follows the margin's slope, and can miss a needle elsewhere, so the upper end is always
that of the uniform samples.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from preshrunk.analysis.unsafe_set import Particles, UnsafeSet
from preshrunk.data.fidelity import Estimate
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.readable import Readable
from preshrunk.model.verification import Point

DEFAULT_SAMPLES = 200_000

_FIRST_BATCH, _BATCH = 32, 2048
_PILOT_SHARE, _COMMON = 0.1, 10  # violations are common where a tenth of the samples finds ten
_MOST_TRIES_FOR_A_SAMPLE, _TRIES_BEFORE_JUDGING = 1000, 200_000
_PARTICLES, _SURVIVING, _MOVES, _MOST_LEVELS = 400, 0.25, 12, 64
_RUNS, _FEWEST_RUNS = 24, 8
_TIME_BEFORE_SPLITTING = 0.3  # as a share of the timeout
_ACCEPTANCE = 0.4  # the share of accepted moves that their reach is steered to
_SECONDS_FOR_A_BATCH = 0.1


@dataclass(frozen=True, kw_only=True)
class Share(Readable):
    """The share of the region that violates the property, with its confidence interval."""

    share: float
    low: float
    high: float
    confidence: float
    method: Literal["sampling", "splitting"]
    samples: int
    """Uniform samples of the region."""
    violations: int
    """Among those samples."""
    levels: int = 0
    runs: int = 0
    example: Point | None = None
    """The worst violation that was met."""


def estimate_share(
    unsafe: UnsafeSet,
    *,
    samples: int = DEFAULT_SAMPLES,
    confidence: float = 0.95,
    deadline: Deadline,
    seed: int = 0,
    progress: Progress = quiet,
) -> Share:
    """Count violations among uniform samples. Where they are rare, split. A timeout widens the interval."""
    sampler = _Sampler(unsafe, np.random.default_rng(seed), deadline, progress)
    # The method is chosen on other samples than it reports, which would bias the interval.
    is_common = sampler.count(math.ceil(_PILOT_SHARE * samples), until=_PILOT_SHARE)[0] >= _COMMON
    violations, drawn = sampler.count(samples, until=1.0 if is_common else _TIME_BEFORE_SPLITTING)
    found, levels, shares = Estimate.binomial(violations, drawn, confidence), [], []
    with suppress(_OutOfTime):
        levels = [] if is_common or unsafe.is_discrete else sampler.find_levels()
        for share in sampler.runs(levels) if levels else ():
            shares.append(share)
    split = _log_normal(shares, confidence) if len(shares) >= _FEWEST_RUNS and any(shares) else None
    if split and split.high < found.low:  # the uniform samples have hit what splitting missed
        split = None
    return Share(
        share=(split or found).value,
        low=(split or found).low,
        high=max(found.high, (split or found).high),
        confidence=confidence,
        method="splitting" if split else "sampling",
        samples=drawn,
        violations=violations,
        levels=len(levels) if split else 0,
        runs=len(shares) if split else 0,
        example=sampler.example,
    )


class _OutOfTime(Exception):
    pass


def _log_normal(shares: Sequence[float], confidence: float) -> Estimate:
    """The mean, with Student's interval taken on its logarithm, because the runs are skewed upward."""
    mean = float(np.mean(shares))
    error = float(np.std(np.divide(shares, mean), ddof=1)) / math.sqrt(len(shares))
    factor = math.exp(error * special.stdtrit(len(shares) - 1, (1 + confidence) / 2))
    return Estimate(mean, mean / factor, min(mean * factor, 1.0))


@dataclass(frozen=True, eq=False)
class _Level:
    score: float
    reach: float
    """The typical move, as a share of the box's widths."""


class _Sampler:
    def __init__(
        self, unsafe: UnsafeSet, random: np.random.Generator, clock: Deadline, progress: Progress
    ) -> None:
        self._unsafe, self._random, self._clock, self._progress = unsafe, random, clock, progress
        self._tried = self._drawn = 0
        self._least, self._batch = math.inf, _FIRST_BATCH
        self.example: Point | None = None

    def count(self, samples: int, until: float) -> tuple[int, int]:
        """Violations and samples. It ends early once the share `until` of the time is spent."""
        violations = drawn = 0
        while drawn < samples and not (drawn and self._clock.seconds >= until * self._clock.limit):
            self._progress("sampling", drawn / samples)
            before = self._clock.seconds
            scores = self._draw(min(self._batch, samples - drawn)).scores
            if self._clock.seconds - before < _SECONDS_FOR_A_BATCH / 2 or self._clock.timeout is None:
                self._batch = min(2 * self._batch, _BATCH)
            violations, drawn = violations + int((scores <= 0).sum()), drawn + len(scores)
        return violations, drawn

    def find_levels(self) -> list[_Level]:
        """Scores that each leave a quarter of the last, down to 0. Empty if the scores stop falling first."""
        particles, reach, levels = self._particles(), 0.5, list[_Level]()
        while len(levels) < _MOST_LEVELS:
            scores = np.sort(particles.scores)
            score = max(scores[int(_SURVIVING * _PARTICLES)], 0)
            if score == 0:
                return [*levels, _Level(0, reach)]
            if score == scores[-1]:  # a plateau
                if scores[0] == score:
                    break
                score = max(scores[scores < score][-1], 0)
            self._progress(f"splitting: level {len(levels) + 1}", None)
            levels.append(_Level(score, reach))
            particles, accepted = self._renewed(particles, levels[-1])
            reach = min(reach * math.exp(4 * (accepted - _ACCEPTANCE)), 1)
        return []

    def runs(self, levels: Sequence[_Level]) -> Iterator[float]:
        for number in range(_RUNS):
            self._progress(f"splitting: run {number + 1} of {_RUNS}", number / _RUNS)
            particles, share = self._particles(), 1.0
            for level in levels:
                share *= float((particles.scores <= level.score).mean())
                if share and level is not levels[-1]:
                    particles, _ = self._renewed(particles, level)
            yield share

    def _particles(self) -> Particles:
        self._watch_the_clock()
        return self._draw(_PARTICLES)

    def _watch_the_clock(self) -> None:
        if self._clock.left <= _SECONDS_FOR_A_BATCH * _PARTICLES / self._batch:
            raise _OutOfTime

    def _draw(self, count: int) -> Particles:
        parts: list[Particles] = []
        while sum(map(len, parts)) < count:
            parts.append(
                self._unsafe.draw(self._random, tries := max(self._batch, count) if parts else count)
            )
            self._tried, self._drawn = self._tried + tries, self._drawn + len(parts[-1])
            if self._tried > max(_TRIES_BEFORE_JUDGING, _MOST_TRIES_FOR_A_SAMPLE * self._drawn):
                raise InputError(
                    f"the conditions on inputs leave less than 1/{_MOST_TRIES_FOR_A_SAMPLE} of the box "
                    "around them, too little to sample. An equation between inputs leaves no volume at all."
                )
        points, scores = np.vstack([p.points for p in parts]), np.hstack([p.scores for p in parts])
        return self._noted(Particles(points[:count], scores[:count]))

    def _renewed(self, particles: Particles, level: _Level) -> tuple[Particles, float]:
        """Copies of those within the level, after Metropolis moves, and the share of moves accepted."""
        survivors, random = np.flatnonzero(particles.scores <= level.score), self._random
        particles = particles[np.resize(random.permutation(survivors), _PARTICLES)]
        owners = self._unsafe.owners(particles.points)
        lower, upper = self._unsafe.lower[owners], self._unsafe.upper[owners]
        shape, accepted = particles.points.shape, 0.0
        for _ in range(_MOVES):
            self._watch_the_clock()
            # Moves of many lengths, in all inputs or in few, suit a set of any shape. All are symmetric.
            reach = np.minimum(level.reach * 8 ** random.uniform(-1, 1, (shape[0], 1)), 1)
            moving = random.random(shape) < shape[1] ** -random.random((shape[0], 1))
            points = particles.points + moving * reach * (upper - lower) * random.uniform(-1, 1, shape)
            points = np.where(points < lower, 2 * lower - points, np.minimum(points, 2 * upper - points))
            moved = self._unsafe.at(points)
            taken = (moved.scores <= level.score) & (self._unsafe.owners(points) == owners)
            particles.points[taken], particles.scores[taken] = points[taken], moved.scores[taken]
            accepted += taken[moving.any(axis=1)].mean() / _MOVES
        return self._noted(particles), accepted

    def _noted(self, particles: Particles) -> Particles:
        worst = particles.scores.argmin()
        if particles.scores[worst] <= 0 and particles.scores[worst] < self._least:
            self._least, self.example = particles.scores[worst], self._unsafe.point(particles.points[worst])
        return particles
