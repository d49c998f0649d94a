"""False alarms and power of `drift`, by simulation. Every trial draws new training rows."""

from dataclasses import dataclass

import numpy as np

from benchmarks.harness import print_header, print_row
from discrim import LinearDiscriminant, drift

TRIAL_COUNT = 300
NOISE_SAMPLERS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "skewed": lambda rng, shape: (rng.lognormal(0, 0.75, shape) - 1.325) / 1.151,
    "heavy-tailed": lambda rng, shape: rng.standard_t(3, shape) / 3**0.5,
}
NEW_PROPORTIONS = (0.7, 0.25, 0.05)


@dataclass(frozen=True)
class Case:
    """Three classes with unit standard deviation, whose means are about 3 apart in random directions."""

    name: str
    training_rows: int = 2000
    batch_rows: int = 600
    column_count: int = 6
    proportions: tuple = (1 / 3, 1 / 3, 1 / 3)
    scales: tuple = (1, 1, 1)
    shift: float = 0  # These three change the first class in the batch.
    shift_toward_second_class: float = 0
    scale_multiplier: float = 1

    def draw_data(self, rng, sample_noise):
        means = np.linalg.qr(rng.standard_normal((self.column_count, 3)))[0].T * 3 / 2**0.5
        scales = np.array(self.scales, dtype=float)[:, None]
        y = np.arange(self.training_rows) % 3
        X = means[y] + scales[y] * sample_noise(rng, (self.training_rows, self.column_count))
        means[0] += self.shift_toward_second_class * (means[1] - means[0]) / 3
        means[0, :6] += self.shift
        scales[0] *= self.scale_multiplier
        codes = rng.choice(3, self.batch_rows, p=self.proportions)
        return X, y, means[codes] + scales[codes] * sample_noise(rng, (self.batch_rows, self.column_count))


CASES = [
    Case("No change"),
    Case("New mix", proportions=NEW_PROPORTIONS),
    Case("One class only", proportions=(1, 0, 0)),
    Case("New mix, unequal spreads", proportions=NEW_PROPORTIONS, scales=(2, 1, 0.5)),
    Case("New mix, 5 rows", proportions=NEW_PROPORTIONS, batch_rows=5),
    Case("New mix, 150 training rows, 10,000 rows", 150, 10_000, proportions=NEW_PROPORTIONS),
    Case("New mix, 60 training rows, 300 columns", 60, 100, 300, NEW_PROPORTIONS),
    Case("Drift: a class moves 0.4 in six columns", shift=0.4),
    Case("Drift: a class slides 0.75 toward another", shift_toward_second_class=0.75),
    Case("Drift: a class widens by 30%", scale_multiplier=1.3),
]


def estimate_alarm_rates(case, sample_noise):
    """Return the fraction of batches flagged from means alone, and with a reference."""
    rng, alarms = np.random.default_rng(0), []
    for _ in range(TRIAL_COUNT):
        X, y, batch = case.draw_data(rng, sample_noise)
        model = LinearDiscriminant().fit(X, y)
        alarms.append([drift(model, batch, reference).drifted for reference in (None, (X, y))])
    return np.mean(alarms, axis=0)


def run():
    print(f"Batches flagged in {TRIAL_COUNT} trials: from means alone / with histograms.\n")
    print_header("Case", *NOISE_SAMPLERS)
    for case in CASES:
        rates = (estimate_alarm_rates(case, sample_noise) for sample_noise in NOISE_SAMPLERS.values())
        print_row(case.name, *(f"{from_means:.1%} / {with_reference:.1%}" for from_means, with_reference in rates))
