"""Number formats shared by the verdict, the findings and the reports."""

from discrim.core.runtime.arrays import Interval


def format_percent(rate: float) -> str:
    """Format `rate` with one decimal, or with one significant digit if it is below 0.1%."""
    return f"{rate:.1%}" if rate == 0 or rate >= 0.001 else f"{100 * rate:.1g}%"


def format_percent_range(interval: Interval) -> str:
    return f"{format_percent(interval[0])} to {format_percent(interval[1])}"


def format_rate_difference(difference: float, interval: Interval) -> str:
    """Format a difference of rates and its 95% interval in percentage points."""
    low, high = (100 * bound for bound in interval)
    return f"{100 * difference:.1f} points (95% interval {low:.1f} to {high:.1f})"


def format_p_value(p: float, decimals: int | None = None) -> str:
    """Format with two significant digits down to 0.001, or with a fixed number of `decimals`."""
    if p < (resolution := 10.0 ** -(decimals or 3)):
        return f"p < {resolution:g}"
    return f"p = {p:.2g}" if decimals is None else f"p = {p:.{decimals}f}"
