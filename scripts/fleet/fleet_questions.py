"""The three questions. Each is answered for every event and sampling rate on its own.

Spark reduces the rows to one line for each host and function, and ranks those. Only the totals of
the hosts and the final rows reach the driver.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import reduce

import pyarrow
from fleet_store import EVENT, FleetError, Json
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

Label = tuple[str, str]

FUNCTION = ["image", "symbol"]
MAD_TO_DEVIATION = 1.4826  # for a normal distribution
FEWEST_HOSTS = 3


@dataclass(frozen=True)
class Filter:
    text: str  # as the user would type it
    condition: Column


@dataclass(frozen=True)
class Settings:
    inclusive: bool
    merge_rates: bool
    limit: int
    symbol: str | None
    min_change: float  # percentage points
    min_score: float  # standard errors

    @property
    def amount(self) -> Column:
        """The kernel varies the period, so samples are ranked and compared by their weight."""
        return F.col("inclusive_weight" if self.inclusive else "weight")


def matches(name: Column, glob: str) -> Column:
    wildcards = {"*": ".*", "?": "."}
    return name.rlike("(?s)\\A" + "".join(wildcards.get(c, re.escape(c)) for c in glob) + "\\z")


def base_name(path: Column) -> Column:
    return F.regexp_replace(path, "(?s)^/(.*/)?", "")


def has_label(label: Label) -> Column:
    return F.try_element_at("labels", F.lit(label[0])) == label[1]


def time_filter(flag: str, time: datetime) -> Filter:
    """As in opreport, a slice is in if its middle is. The day lets Spark skip folders."""
    time = time.astimezone(timezone.utc)
    middle = (F.col("first_us") + F.col("last_us")) / 2
    bound = round(time.timestamp() * 1e6)
    if flag == "--since":
        condition = (F.col("day") >= F.lit(time.date())) & (middle >= bound)
    else:
        condition = (F.col("day") <= F.lit(time.date())) & (middle < bound)
    return Filter(f"{flag} {time:%FT%TZ}", condition)


def select(rows: DataFrame, filters: list[Filter]) -> DataFrame:
    """Fails if nothing is left, and says which filter is to blame."""
    selected = reduce(lambda left, by: left.where(by.condition), filters, rows)
    if not selected.isEmpty():
        return selected
    passed, counts = F.lit(True), []
    for by in filters:
        passed &= by.condition
        counts.append(F.count_if(passed))
    first, last, *left = rows.agg(F.min("first_us"), F.max("last_us"), *counts).collect()[0]
    if first is None:
        raise FleetError("the store holds no rows; import some")
    first, last = (datetime.fromtimestamp(us / 1e6, timezone.utc) for us in (first, last))
    raise FleetError(
        f"no samples are left by {filters[left.index(0)].text}; "
        f"the store covers {first:%FT%TZ} to {last:%FT%TZ}"
    )


def portable(image: Column, symbol: Column) -> Column:
    """Names a function so that it is the same on every host and in every release."""
    anonymous = image.startswith("anon (")
    stand_in = F.when(image.startswith("anon (kernel"), "anon (kernel)").otherwise("anon")
    without_tier = F.regexp_replace(
        symbol, "^((JS|LazyCompile|Function|Script|Eval):)[~^+*']+", "$1"
    )
    short_image = F.when(anonymous, stand_in).otherwise(base_name(image))
    return F.struct(
        short_image.alias("image"),
        F.when(symbol == image, short_image).otherwise(without_tier).alias("symbol"),
    )


@dataclass(frozen=True)
class Profile:
    """One event's samples. A `side` is "old" or "new" in a comparison, and otherwise empty."""

    heading: Json
    hosts: DataFrame  # side, host, total, effective_samples
    costs: DataFrame  # side, host, image, symbol, [inclusive_]samples, [inclusive_]weight
    sides: dict[str, Json]  # hosts, samples, weight
    totals: list[Json]  # the rows of `hosts`


def function_costs(stacks: DataFrame, symbol: str | None) -> DataFrame:
    frames = F.zip_with("stack_images", "stack", portable)
    exploded = stacks.withColumn("frames", frames).select(
        *("side", "host", "samples", "weight"),
        F.element_at("frames", -1).alias("leaf"),
        F.explode(F.array_distinct("frames")).alias("frame"),  # once, however deep the recursion
    )
    if symbol is not None:
        name = F.col("frame.symbol")
        exploded = exploded.where(matches(name, symbol) | matches(name, f"{symbol}(*"))
    sums = []
    for key in ("samples", "weight"):
        own = F.when(F.col("frame") == F.col("leaf"), F.col(key)).otherwise(0)
        sums += [F.sum(own).alias(key), F.sum(key).alias(f"inclusive_{key}")]
    return exploded.groupBy("side", "host", "frame.image", "frame.symbol").agg(*sums)


def profiles(rows: DataFrame, side: Column, settings: Settings) -> Iterator[Profile]:
    """Yields the events, the one with the most samples first."""
    rows = rows.withColumn("side", side).fillna({"host": ""})
    stacks = (
        rows.groupBy(*EVENT, "side", "host", "stack", "stack_images")
        .agg(F.sum("samples").alias("samples"), F.sum("weight").alias("weight"))
        .localCheckpoint()
    )
    keys = EVENT[:3] if settings.merge_rates else EVENT
    amount = F.col("weight").cast("double")
    sums = [F.sum("samples").alias("samples"), F.sum("weight").alias("weight")]
    squares = F.sum(amount * amount / F.col("samples")).alias("squares")
    events: dict[tuple[object, ...], list[Json]] = {}
    for row in stacks.groupBy(*keys, "side", "host").agg(*sums, squares).collect():
        if row["weight"]:
            events.setdefault(tuple(row[key] for key in keys), []).append(row.asDict())

    def order(event: tuple[object, ...]) -> tuple[int, str]:
        return -sum(host["samples"] for host in events[event]), str(event)

    for event in sorted(events, key=order):
        hosts, heading = events[event], dict(zip(keys, event, strict=True))
        own = stacks
        for key, value in heading.items():
            own = own.where(F.col(key).eqNullSafe(F.lit(value)))
        totals = [
            {
                "side": host["side"],
                "host": host["host"],
                "total": float(host["weight"]),
                # Samples of unequal weight tell as much as fewer of equal weight.
                "effective_samples": host["weight"] ** 2 / host["squares"],
            }
            for host in hosts
        ]
        yield Profile(
            heading=dict.fromkeys(EVENT) | heading,
            hosts=F.broadcast(rows.sparkSession.createDataFrame(pyarrow.Table.from_pylist(totals))),
            totals=totals,
            costs=function_costs(own, settings.symbol),
            sides={
                name: side_totals([host for host in hosts if host["side"] == name], settings)
                for name in {host["side"] for host in hosts}
            },
        )


def side_totals(hosts: list[Json], settings: Settings) -> Json:
    return {
        "hosts": len(hosts),
        "samples": None if settings.merge_rates else sum(host["samples"] for host in hosts),
        "weight": sum(host["weight"] for host in hosts),
    }


def first_rows(rows: DataFrame, order: list[Column], settings: Settings) -> list[Json]:
    rows = rows.orderBy(*order, *FUNCTION)
    if settings.limit:
        rows = rows.limit(settings.limit)
    return [row.asDict() for row in rows.collect()]


def top(rows: DataFrame, settings: Settings) -> list[Json]:
    answers = []
    for profile in profiles(rows, F.lit(""), settings):
        keys = ("samples", "weight", "inclusive_samples", "inclusive_weight")
        sums = [F.sum(key).alias(key) for key in keys]
        hosts = F.count_if(settings.amount > 0).alias("hosts")
        functions = profile.costs.groupBy(*FUNCTION).agg(*sums, hosts)
        if not settings.inclusive and settings.symbol is None:
            functions = functions.where(settings.amount > 0)
        found = first_rows(functions, [settings.amount.desc()], settings)
        total = profile.sides[""]["weight"]
        for row in found:
            for prefix in ("", "inclusive_"):
                row[f"{prefix}percent"] = round(100 * row[prefix + "weight"] / total, 4)
                if settings.merge_rates:
                    row[f"{prefix}samples"] = None
        answers.append(profile.heading | profile.sides[""] | {"rows": found})
    if settings.symbol is not None and not any(answer["rows"] for answer in answers):
        raise FleetError(f"no function is left by --symbol {settings.symbol}; try a glob")
    return answers


def sampling_variance(share: Column, samples: Column) -> Column:
    """Of a share. One made-up sample on each side keeps it above 0 for a share of 0 or 1."""
    smoothed = (share * samples + 1) / (samples + 2)
    return smoothed * (1 - smoothed) / samples


def percent(share: Column) -> Column:
    return F.round(100 * share, 4)


def side_shares(profile: Profile, side: str, settings: Settings) -> tuple[Column, Column]:
    """Aggregates a function's share on one side, and the variance of that share.

    Hosts differ by more than sampling explains, so the variance is the larger of the sampling's and
    that of a ratio over hosts, sum((amount - share * total)^2) / sum(total)^2 * n / (n - 1). The
    square is multiplied out, because a host without the function has no row.
    """
    totals = [(h["total"], h["effective_samples"]) for h in profile.totals if h["side"] == side]
    whole = sum(total for total, _ in totals)
    samples = whole**2 / sum(total**2 / effective for total, effective in totals)
    amount = F.when(F.col("side") == side, settings.amount).otherwise(0) / whole
    share = F.sum(amount)
    spread = (
        F.sum(amount * amount)
        - 2 * share * F.sum(amount * F.col("total") / whole)
        + share * share * sum((total / whole) ** 2 for total, _ in totals)
    )
    between_hosts = spread * len(totals) / max(len(totals) - 1, 1)
    return share, F.greatest(between_hosts, sampling_variance(share, F.lit(samples)))


def regressions(rows: DataFrame, old: Label, new: Label, settings: Settings) -> list[Json]:
    sides = F.array(F.when(has_label(old), "old"), F.when(has_label(new), "new"))
    answers = []
    for profile in profiles(rows, F.explode(F.array_compact(sides)), settings):
        answer = profile.heading | {name: profile.sides.get(name) for name in ("old", "new")}
        answers.append(answer | {"rows": None})
        if len(profile.sides) < 2:
            continue
        old_share, old_variance = side_shares(profile, "old", settings)
        new_share, new_variance = side_shares(profile, "new", settings)
        changes = (
            profile.costs.join(profile.hosts, ["side", "host"])
            .groupBy(*FUNCTION)
            .agg(
                percent(old_share).alias("old_percent"),
                percent(new_share).alias("new_percent"),
                percent(new_share - old_share).alias("change"),
                score(new_share - old_share, old_variance + new_variance),
            )
        )
        answers[-1]["rows"] = notable(changes, settings)
    if all(answer["rows"] is None for answer in answers):
        raise FleetError(
            "the two sides have no event and sampling rate in common; "
            "if only the rates differ, --merge-rates compares them by weight"
        )
    return answers


def score(change: Column, variance: Column) -> Column:
    return F.round(change / F.sqrt(variance), 1).alias("score")


def notable(changes: DataFrame, settings: Settings) -> list[Json]:
    change = F.col("change")
    large = (change > 0) & (change >= settings.min_change) & (F.col("score") >= settings.min_score)
    ties = [F.col("host")] if "host" in changes.columns else []
    return first_rows(changes.where(large), [change.desc(), *ties], settings)


def outliers(rows: DataFrame, settings: Settings) -> list[Json]:
    answers = []
    for profile in profiles(rows, F.lit(""), settings):
        answers.append(profile.heading | profile.sides[""] | {"rows": None})
        if profile.sides[""]["hosts"] < FEWEST_HOSTS:
            continue
        share, median = F.col("share"), F.col("median")
        # Only a function that is large somewhere can stand out, and few are.
        shares = (
            profile.costs.join(profile.hosts, ["side", "host"])
            .withColumn("share", settings.amount / F.col("total"))
            .groupBy(*FUNCTION)
            .agg(
                F.map_from_entries(F.collect_list(F.struct("host", "share"))).alias("shares"),
                F.max(share).alias("largest"),
            )
            .where(percent(F.col("largest")) >= settings.min_change)
        )
        everywhere = shares.crossJoin(profile.hosts).select(
            *(*FUNCTION, "host", "effective_samples"),
            F.coalesce(F.try_element_at("shares", F.col("host")), F.lit(0.0)).alias("share"),
        )
        function = Window.partitionBy(*FUNCTION)
        everywhere = everywhere.withColumn("median", F.median(share).over(function))
        spread = MAD_TO_DEVIATION * F.median(F.abs(share - median)).over(function)
        noise = F.greatest(
            *(sampling_variance(s, F.col("effective_samples")) for s in (share, median))
        )
        changes = everywhere.withColumn("spread", spread).select(
            *("host", *FUNCTION),
            percent(share).alias("percent"),
            percent(median).alias("median_percent"),
            percent(share - median).alias("change"),
            score(share - median, F.greatest(F.col("spread") ** 2, noise)),
        )
        answers[-1]["rows"] = notable(changes, settings)
    if all(answer["rows"] is None for answer in answers):
        raise FleetError(
            f"no event has {FEWEST_HOSTS} hosts at one sampling rate, so none can stand out; "
            "select more hosts, or use --merge-rates"
        )
    return answers
