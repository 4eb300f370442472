"""Generated series, the only data that the network is trained on.

A series is a sum of random components, which is then turned into observations: exponentiated or not,
counted, rounded, and given outliers and gaps. Every setting is drawn afresh for each row.
"""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

Setting = ndarray | float  # (rows, 1), or the same for all rows


class Draw:
    """Random settings (rows, 1) and random processes (rows, steps)."""

    def __init__(self, random: np.random.Generator, rows: int, steps: int) -> None:
        self.random, self.rows, self.steps = random, rows, steps
        self.time = np.arange(steps)

    def uniform(self, low: float, high: float) -> ndarray:
        return self.random.uniform(low, high, (self.rows, 1))

    def log_uniform(self, low: float, high: float) -> ndarray:
        return np.exp(self.uniform(np.log(low), np.log(high)))

    def normal(self, mean: float, deviation: float) -> ndarray:
        return self.random.normal(mean, deviation, (self.rows, 1))

    def chance(self, share: float) -> ndarray:
        return self.uniform(0, 1) < share

    def noise(self, tails: Setting = 0.0) -> ndarray:
        """White noise of variance 1. `tails` of 0.1 is about as heavy as Student's t with 5 degrees."""
        z = self.random.standard_normal((self.rows, self.steps), np.float32)
        return z * (1 + tails * z * z) / np.sqrt(1 + 6 * tails + 15 * tails**2)

    def events(self, rate: Setting) -> ndarray:
        return self.random.random((self.rows, self.steps), np.float32) < rate

    def shocks(self, rate: Setting) -> ndarray:
        """Zero, but for a normal number at each event."""
        events = self.events(rate)
        sizes = np.zeros(events.shape)
        sizes[events] = self.random.standard_normal(events.sum())
        return sizes

    def wander(self, memory: Setting, tails: Setting = 0.0) -> ndarray:
        """A stationary AR(1) process of variance 1, whose correlation falls to 1 / e in `memory` steps."""
        factor = np.exp(-1 / memory)
        noise = self.noise(tails)
        noise[:, 1:] *= np.sqrt(1 - factor**2)
        return decayed(noise, factor)

    def regimes(self, rate: Setting) -> ndarray:
        """A normal number that is drawn again at each event."""
        return np.take_along_axis(self.noise(), self.events(rate).cumsum(1) % self.steps, 1)


def decayed(x: ndarray, factor: Setting) -> ndarray:
    """y[t] = x[t] + factor * y[t - 1] along axis 1, by doubling, since each row has its own factor."""
    y, lag = x.astype(np.result_type(x, factor)), 1
    while lag < y.shape[1] and np.abs(factor).max() > 1e-4:
        y[:, lag:] += factor * y[:, :-lag]
        factor, lag = factor * factor, 2 * lag
    return y


def sluggish(x: ndarray, memory: Setting) -> ndarray:
    """An exponentially weighted mean of about `memory` steps."""
    factor = np.exp(-1 / memory)
    return decayed(x, factor) * (1 - factor)


def economic(draw: Draw, periods: Sequence[int], year: int) -> ndarray:
    """Series that grow, like sales, visitors or output. `year` steps make a year; sizes are relative."""
    volatility = np.exp(draw.normal(-2.55, 0.8)).clip(0.004, 0.35)  # of a year's change
    tails = draw.uniform(0, 0.15)
    turbulence = np.exp(draw.wander(year * draw.log_uniform(0.7, 8)) * draw.uniform(0.1, 0.6))
    # Smooth series, like stocks and indices, have momentum and little noise or season.
    smooth = draw.chance(0.65 if year == 1 else 0.45 if year <= 4 else 0.3)

    # Young series grow fast. Then their growth wanders around that of the economy. What is recorded every
    # month or more often may be a single product, and is less sure to grow.
    sure, doubt = (1.0, 1.0) if year <= 4 else (0.5, 1.2)
    youth = np.exp(-draw.time / year / draw.log_uniform(3, 20)) * draw.chance(0.65)
    slope = youth * (volatility * draw.normal(0.5 * sure, 0.5 * doubt) + draw.normal(0.02 * sure, 0.04))
    lasting = np.where(
        draw.chance(0.5), draw.wander(year * draw.log_uniform(5, 60)), draw.regimes(0.08 / year)
    )
    usual = draw.normal(0.01 + 0.02 * sure, 0.02 * doubt)
    slope += (usual + lasting * draw.uniform(0.01, 0.045)) * draw.chance(0.9)
    swings = draw.wander(year * draw.log_uniform(0.3, 6), tails) * turbulence
    slope += swings * (0.85 * volatility + 0.012) * draw.log_uniform(0.15, 1.2) * draw.chance(0.65)
    steps = draw.noise(tails) * turbulence * volatility * draw.log_uniform(0.45, 1.2) / np.sqrt(year)
    momentum = draw.uniform(0, 0.6) * smooth
    steps = decayed(steps, momentum) * (1 - momentum / 2)
    # Even a steady series meets a recession.
    steps += draw.shocks(draw.log_uniform(0.03, 0.3) / year) * (2 * volatility + 0.04) * draw.chance(0.5)
    reversion = draw.log_uniform(0.05, 1.5) * draw.chance(0.45) / year
    y = slope.cumsum(1) / year + decayed(steps, np.exp(-reversion))

    cycle = oscillation(draw, year * draw.uniform(3, 11), draw.log_uniform(0.1, 0.6) / year)
    y += cycle * volatility * draw.log_uniform(0.4, 2) * draw.chance(0.35)

    noise = volatility * np.where(smooth, draw.log_uniform(0.01, 0.2), draw.log_uniform(0.3, 1.2) * year**0.3)
    noise = noise.clip(0, 0.4)
    # Larger and older totals are relatively steadier, and some seasons are less steady than others.
    local = turbulence * np.exp(-(y - y.mean(1, keepdims=True)).clip(-2, 2) * draw.uniform(0, 0.4))
    local *= np.exp((youth - youth.mean(1, keepdims=True)) * draw.uniform(0.3, 1.5))
    for period in periods:
        local *= np.exp(season(draw, period) * draw.uniform(0, 0.35))
        strength = (noise + 0.3 * volatility / np.sqrt(year)) * np.exp(draw.normal(0.4, 0.85))
        seasonal = draw.uniform(0, 1) < np.where(smooth, 0.4, 0.85)
        y += season(draw, period) * strength.clip(0, 0.6) * seasonal
        y += peaks(draw, period) * noise.clip(0.005, 0.1) * draw.chance(0.12) * seasonal
    y += decayed(draw.noise(tails) * local, draw.uniform(-0.15, 0.45)) * noise
    return observed(draw, y - y[:, :1], noise + volatility / np.sqrt(year), unusual=0.25)


def operational(draw: Draw, periods: Sequence[int]) -> ndarray:
    """Series that return to a level, like load, traffic, weather or a shop's daily sales."""
    cycle = min(periods, default=8)
    size, tails = draw.log_uniform(0.01, 0.4), draw.uniform(0, 0.25) * draw.chance(0.7)
    turbulence = np.exp(draw.wander(draw.log_uniform(5, 300)) * draw.uniform(0, 0.6) * draw.chance(0.8))
    noise = draw.log_uniform(0.03, 1)
    y = draw.noise(tails) * turbulence * noise * draw.chance(0.8)
    weather = draw.wander(draw.log_uniform(0.7, 2 * cycle), tails) * turbulence
    inertia = draw.uniform(0, 0.9) * draw.chance(0.4)
    y += decayed(weather, inertia) * (1 - inertia) * draw.log_uniform(0.1, 1.2) * draw.chance(0.8)
    y += draw.wander(cycle * draw.log_uniform(3, 300)) * draw.log_uniform(0.1, 3) * draw.chance(0.55)
    y += draw.regimes(draw.log_uniform(0.001, 0.02)) * draw.log_uniform(0.5, 5) * draw.chance(0.25)
    slope = draw.normal(0.4, 1) + draw.regimes(draw.log_uniform(0.001, 0.02)) * draw.uniform(0, 1)
    y += slope.cumsum(1) * draw.log_uniform(0.3, 8) / max(draw.steps, 100) * draw.chance(0.35)
    y += (
        draw.noise(tails).cumsum(1)
        * draw.log_uniform(0.02, 1)
        * draw.chance(0.15)
        * np.sqrt(100 / max(draw.steps, 100))
    )

    y += (
        oscillation(draw, draw.log_uniform(4, 60), draw.log_uniform(0.01, 0.3))
        * draw.log_uniform(0.3, 3)
        * draw.chance(0.15 if not periods else 0.04)
    )

    for index, period in enumerate(periods):
        pattern = season(draw, period) * draw.log_uniform(0.3, 15 if cycle > 12 and not index else 5)
        pattern *= draw.chance(0.6 if period in (5, 7) else 0.7 if index else 0.9)
        if index and period % cycle == 0:
            pattern = np.where(draw.chance(0.75), weekends(draw, cycle, period // cycle), pattern / 2)
        # The size of the swing changes from cycle to cycle, as with sunshine.
        swing = draw.wander(period * draw.log_uniform(0.5, 10)) * draw.log_uniform(0.02, 0.35)
        y += pattern * (1 + swing * draw.chance(0.6)) + peaks(draw, period) * draw.chance(0.15)
    prices = (draw.noise(tails) * turbulence).cumsum(1)
    y = np.where(draw.chance(0.3 if cycle == 5 else 0.05 if periods else 0.15), prices, y)
    spread = y.std(1, keepdims=True) + 1e-3
    y = (y - y[:, :1]) * size * np.minimum(1, 0.9 / (size * spread))
    y = observed(draw, y, np.abs(np.diff(y)).mean(1, keepdims=True), unusual=1.0)
    if periods:  # closed at the same phases of every cycle
        phase = (draw.time + np.floor(draw.uniform(0, cycle))) % cycle
        y *= (phase >= cycle * draw.uniform(0.05, 0.4)) | draw.chance(0.95)
    return np.where(draw.chance(0.02), y.cumsum(1), y)  # running totals


def environmental(draw: Draw, periods: Sequence[int]) -> ndarray:
    """Series that follow the sun, like temperature or wind: a smooth, steady cycle and passing anomalies."""
    hourly = min(periods) in (24, 48, 96)
    cycle, day = (min(periods), min(periods)) if hourly else (max(periods), max(periods) / 365)
    y = draw.wander(day * draw.log_uniform(0.3 if hourly else 0.7, 5), draw.uniform(0, 0.05))
    y = sluggish(y, day * draw.log_uniform(0.02, 0.4))
    y += draw.noise(draw.uniform(0, 0.1)) * draw.log_uniform(0.02 if hourly else 0.05, 1.2) * draw.chance(0.7)
    y += draw.wander(day * draw.log_uniform(15, 500)) * draw.log_uniform(0.1, 2 if hourly else 0.7)
    y *= np.exp(harmonics(draw, cycle) * draw.uniform(0, 0.25))
    swing = draw.wander(cycle * draw.log_uniform(0.5, 5)) * draw.uniform(0, 0.4 if hourly else 0.08)
    y += harmonics(draw, cycle) * (1 + swing) * draw.log_uniform(0.25, 3)
    for period in set(periods) - {cycle}:  # people's week shows in some, such as heating and cycling
        y += season(draw, period) * draw.log_uniform(0.1, 1.5) * draw.chance(0.15)
    y = (y - y.mean(1, keepdims=True)) / y.std(1, keepdims=True)
    skewed = np.exp(y * draw.uniform(0.05, 0.6))
    return np.where(draw.chance(0.7), y + draw.normal(2, 1.5), skewed)


def activity(draw: Draw, periods: Sequence[int]) -> ndarray:
    """What people do through a day and a week, like trips, calls or load. Each hour has habits of its own."""
    day, noise = min(periods), draw.log_uniform(0.01, 0.3)
    tails = draw.uniform(0, 0.2)
    y = harmonics(draw, day, roughness=(0.8, 2.2)) * draw.log_uniform(0.1, 1.2)
    size = y.std(1, keepdims=True)
    y *= 1 + draw.wander(day * draw.log_uniform(0.5, 20)) * draw.log_uniform(0.03, 0.3)
    for week in periods[1:]:
        pattern = weekends(draw, day, week // day)
        pattern = pattern / pattern.std(1, keepdims=True) + season(draw, week) * draw.uniform(0, 0.5)
        y += pattern * size * draw.log_uniform(0.08, 0.7) * draw.chance(0.7)
    y += season(draw, day) * noise * draw.log_uniform(0.2, 1.5)
    for days in 1.5, 12:  # the day's shape changes with the weather, and with the time of year
        change = sluggish(draw.wander(day * days * draw.log_uniform(0.4, 2.5)), day / 4)
        y += harmonics(draw, day, roughness=(0.3, 1.5)) * change * noise * draw.log_uniform(0.05, 0.8)
    errors = draw.noise(tails) * draw.log_uniform(0.1, 1)
    errors += draw.wander(day * draw.log_uniform(0.05, 0.5), tails) * draw.log_uniform(0.3, 1.2)
    errors += draw.wander(day * draw.log_uniform(0.7, 5), tails) * draw.log_uniform(0.15, 2)
    # In a total of many people, chance averages out, and what is left changes smoothly.
    errors = np.where(draw.chance(0.35), sluggish(errors, day * draw.log_uniform(0.05, 0.3)), errors)
    errors *= np.exp(draw.wander(day * draw.log_uniform(0.3, 5)) * draw.uniform(0, 0.5))
    y += errors * noise * np.exp(harmonics(draw, day) * draw.uniform(0, 0.6))
    y += draw.wander(day * draw.log_uniform(5, 100)) * noise * draw.log_uniform(0.15, 2.5)
    y += draw.regimes(draw.log_uniform(0.02, 0.2) / day) * noise * draw.log_uniform(0.5, 3) * draw.chance(0.2)
    return observed(draw, y - y.mean(1, keepdims=True), noise, unusual=0.6)


def cyclic(draw: Draw, periods: Sequence[int]) -> ndarray:
    """Series with a cycle of their own, like a tide or a rota, beside the calendar's or in its place."""
    length = draw.log_uniform(3, 70)
    if periods:  # a cycle that is near the calendar's is the hardest to tell from it
        length = np.where(draw.chance(0.25), max(min(*periods, 64), 4) * draw.uniform(0.65, 1.3), length)
    length = np.where(draw.chance(0.65), length.round(), length)
    pace = draw.wander(length * draw.log_uniform(0.5, 10)) * draw.log_uniform(0.005, 0.12) * draw.chance(0.3)
    pace += draw.regimes(draw.log_uniform(0.002, 0.01)) * draw.log_uniform(0.03, 0.2) * draw.chance(0.1)
    phase = (np.exp(pace) / length).cumsum(1) + draw.uniform(0, 1)
    shape = harmonics(Draw(draw.random, draw.rows, 240), 240, roughness=(0.3, 3))
    y = np.take_along_axis(shape, (240 * phase + 1e-6).astype(int) % 240, 1)
    y *= 1 + draw.wander(length * draw.log_uniform(1, 30)) * draw.log_uniform(0.01, 0.3) * draw.chance(0.6)
    for period in periods:
        y += season(draw, period) * draw.log_uniform(0.1, 1.5) * draw.chance(0.25)
    noise = draw.log_uniform(0.01, 1)
    y += decayed(draw.noise(draw.uniform(0, 0.15)), draw.uniform(0, 0.7)) * noise
    y += draw.wander(length * draw.log_uniform(1, 100)) * noise * draw.log_uniform(0.3, 4) * draw.chance(0.6)
    y += draw.time / length * draw.normal(0.03, 0.08) * draw.chance(0.5)
    size = draw.log_uniform(0.05, 0.6) / y.std(1, keepdims=True)
    return observed(draw, (y - y.mean(1, keepdims=True)) * size, noise * size, unusual=0.6)


def harmonics(draw: Draw, period: int, roughness: tuple[float, float] = (1.8, 4.0)) -> ndarray:
    """A pattern of variance 1 that never changes. Harmonic k has a size of about k ** -roughness."""
    order = np.arange(1, min(period // 2, 12) + 1)
    terms = draw.random.standard_normal((draw.rows, len(order), 2)).view(complex)[..., 0]
    terms[:, 0] /= np.abs(terms[:, 0])
    pattern = np.fft.irfft(np.pad(terms * order ** -draw.uniform(*roughness), ((0, 0), (1, 0))), period)
    return (pattern / pattern.std(1, keepdims=True))[:, draw.time % period]


def oscillation(draw: Draw, length: ndarray, damping: ndarray) -> ndarray:
    """A cycle of about `length` steps that keeps to no calendar, like a business cycle."""
    turn = np.exp(2j * np.pi / length - damping)
    return decayed(draw.noise(), turn).real * np.sqrt(1 - np.abs(turn) ** 2)


def season(draw: Draw, period: int) -> ndarray:
    """A pattern of variance about 1, from smooth to ragged, which changes slowly from cycle to cycle."""
    cycles, orders = draw.steps // period + 1, np.arange(1, min(period // 2, 40) + 1)
    roughness = draw.uniform(-0.3, 2.2) if period <= 12 else draw.uniform(0.5, 3)
    amplitudes = orders**-roughness
    amplitudes /= np.sqrt(np.square(amplitudes).sum(1, keepdims=True))
    shape = (draw.rows, cycles + 1, len(orders), 2)
    terms = draw.random.standard_normal(shape).view(complex)[..., 0]
    change = (draw.log_uniform(0.04, 0.35) * draw.chance(0.85 if period <= 12 else 0.6))[..., None]
    terms[:, 1:] *= change
    terms = decayed(terms, np.sqrt(1 - change**2)) * amplitudes[:, None]
    patterns = np.fft.irfft(np.pad(terms, ((0, 0), (0, 0), (1, 0))), period) * period / 2
    blend = np.arange(period) / period
    y = (patterns[:, :-1] * (1 - blend) + patterns[:, 1:] * blend).reshape(draw.rows, -1)[:, : draw.steps]
    skew = draw.normal(0.05, 0.2) * draw.chance(0.5)
    return y + skew * (np.sqrt(1 + 4 * y * y) - 2)


def peaks(draw: Draw, period: int) -> ndarray:
    """A few narrow peaks or dips that come at the same phase of every cycle."""
    y = np.zeros((draw.rows, period))
    for share in (1.0, 0.4, 0.2) + (0.5,) * min(period // 60, 6):
        distance = (np.arange(period) - np.floor(draw.uniform(0, period))) % period
        width = np.floor(draw.log_uniform(1, 2 + period / 25))
        height = draw.log_uniform(2, 25) * np.where(draw.chance(0.8), 1, -0.5) * draw.chance(share)
        y += (distance < width) * (distance + 1) / width * height
    return y[:, draw.time % period] * (1 + draw.noise() * draw.log_uniform(0.01, 0.2))


def weekends(draw: Draw, day: int, days: int) -> ndarray:
    """Days of the week with their own level, and two with their own shape, as on a few holidays too."""
    number = (draw.time + np.floor(draw.uniform(0, day * days)).astype(int)) // day
    holidays = draw.random.random((draw.rows, number.max() + 1)) < 0.02 * draw.chance(0.5)
    resting = (number % days < min(2, days - 1)) | np.take_along_axis(holidays, number, 1)
    levels = np.take_along_axis(draw.random.standard_normal((draw.rows, days)), number % days, 1)
    difference = draw.normal(-0.7, 0.8) + season(draw, day) * draw.uniform(0, 1)
    return (resting * difference + levels * draw.uniform(0, 0.25)) * draw.log_uniform(0.2, 6)


def observed(draw: Draw, y: ndarray, noise: ndarray, unusual: float) -> ndarray:
    """Relative changes `y` as recorded values. `unusual` scales the shares of counts, signs and outliers."""
    y = y + draw.shocks(draw.log_uniform(0.003, 0.04)) * noise * draw.log_uniform(2, 8) * draw.chance(0.35)
    lifted = y - np.minimum(y.min(1, keepdims=True) + draw.uniform(0.3, 0.95), 0) + 1
    y = np.where(
        draw.chance(0.6), np.exp(y.clip(-5, 5)), np.where(draw.chance(0.6), lifted, (lifted + 1) ** 2 / 4)
    )

    typical = y.mean(1, keepdims=True)
    shifted = y - typical - y.std(1, keepdims=True) * draw.normal(-0.5, 1.2)
    kind = draw.uniform(0, 1 / unusual)
    y = np.where(kind < 0.12, shifted * np.where(draw.chance(0.7), 1, -1), y)
    y = np.where((kind >= 0.12) & (kind < 0.18), shifted.clip(0), y)  # like rain or sunshine
    counted = ((kind >= 0.18) & (kind < 0.42))[:, 0]
    if counted.any():
        y[counted] = counts(Draw(draw.random, int(counted.sum()), draw.steps), (y / typical)[counted])
    grain = np.abs(np.diff(y)).mean(1, keepdims=True) * draw.log_uniform(0.3, 4) + 1e-9
    y = np.where(draw.chance(0.05) & ~counted[:, None], np.round(y / grain) * grain, y)

    wrong = draw.events(draw.log_uniform(0.004, 0.03) * draw.chance(0.25 * unusual))
    wrong[:, 1:] |= wrong[:, :-1] & draw.chance(0.2)
    return np.where(wrong, y * np.where(draw.chance(0.6), draw.log_uniform(1.5, 15), 0), y)


def counts(draw: Draw, rate: ndarray) -> ndarray:
    """Poisson counts, some overdispersed, and some intermittent: most steps have no demand."""
    dispersion = draw.uniform(0, 0.8) * draw.chance(0.5)
    rate = rate * np.exp(draw.noise() * dispersion - dispersion**2 / 2)
    plain = draw.random.poisson(rate * draw.log_uniform(0.1, 100))
    sizes = 1 + draw.random.poisson(draw.log_uniform(0.3, 20) * np.exp(draw.noise() * draw.uniform(0, 0.6)))
    return np.where(draw.chance(0.35), sizes * draw.events(rate * draw.log_uniform(0.04, 0.7)), plain)


def eventful(draw: Draw, periods: Sequence[int], phases: ndarray) -> ndarray:
    """Plain series with large outliers, changes of level, and spikes at `phases` of the longest period.

    The spikes come in every cycle in some rows, and in few cycles in others.
    """
    short, long = min(periods, default=8), max(periods, default=8)
    y = draw.noise(draw.uniform(0, 0.1))
    y += draw.wander(draw.log_uniform(1, 100)) * draw.log_uniform(0.3, 4) * draw.chance(0.5)
    y += draw.time / draw.steps * draw.normal(2, 6) * draw.chance(0.4)
    for period in periods:
        y += season(draw, period) * draw.log_uniform(0.5, 15) * draw.chance(0.3 if period > short else 0.55)
    if long > short and long % short == 0:
        y += weekends(draw, short, long // short) * draw.log_uniform(1, 6) * draw.chance(0.6)
    y += draw.regimes(draw.log_uniform(0.003, 0.02)) * draw.log_uniform(3, 30) * draw.chance(0.15)

    recurring = draw.chance(0.5 if periods else 0.0)
    happens = recurring | (draw.events(draw.uniform(0.03, 0.15)) & draw.chance(0.6))
    for phase in phases:
        height = draw.log_uniform(4, 100) * np.where(draw.chance(0.85), 1, -0.4) * draw.chance(0.7)
        y += (
            (draw.time % long == phase) * happens * height * (1 + draw.noise() * draw.log_uniform(0.01, 0.15))
        )
    outliers = draw.events(draw.log_uniform(0.004, 0.03)) * draw.chance(0.35) * np.exp(draw.noise() / 2)
    y += outliers * draw.log_uniform(8, 400) * np.where(draw.chance(0.75), 1, -0.2)
    return y + draw.log_uniform(5, 200) * np.where(draw.chance(0.9), 1, -0.1)


def jumpy(draw: Draw) -> ndarray:
    """Prices whose large jumps last, and in other rows very sparse demand."""
    jumps = draw.shocks(draw.log_uniform(0.005, 0.03)) * draw.log_uniform(6, 25)
    prices = np.exp((draw.noise(draw.uniform(0, 0.15)) + jumps).cumsum(1) * draw.log_uniform(0.003, 0.02))
    sizes = 1 + draw.random.poisson(draw.log_uniform(0.3, 10), prices.shape)
    return np.where(draw.chance(0.5), prices, sizes * draw.events(draw.log_uniform(0.015, 0.3)))


def with_gaps(draw: Draw, y: ndarray) -> ndarray:
    """NaN at scattered steps of some rows, and in runs in others. The first step is always known."""
    missing = draw.events(draw.log_uniform(0.01, 0.3) * draw.chance(0.06))
    starts = draw.events(draw.log_uniform(0.003, 0.02) * draw.chance(0.05))
    since = draw.time - np.maximum.accumulate(np.where(starts, draw.time, -draw.steps * 100), 1)
    missing |= since < draw.log_uniform(1, 2 + min(draw.steps / 6, 120))
    missing[:, 0] = False
    return np.where(missing, np.nan, y)
