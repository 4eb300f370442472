"""Times the layers beside their peers, and prints the tables of docs/speed.md."""

import argparse

from benchmarks.kernels import footprint, models, speed, sweep

TABLES = {
    "training": speed.training,
    "cases": speed.cases,
    "features": speed.features,
    "inference": speed.inference,
    "models": models.inference,
    "models-training": models.training,
    "models-narrow": models.narrow,
    "memory": footprint.memory,
    "compile": footprint.compiling,
}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.kernels", description=__doc__)
    parser.add_argument(
        "tables", nargs="*", help=f"any of {', '.join(TABLES)} (the default), sweep, sweep-avx2"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the sweeps")
    parser.add_argument("--cases", type=int, default=200, help="in each sweep")
    parser.add_argument("--worst", type=int, default=200, help="how many of a sweep's cases to print")
    parser.add_argument("--chart", help="draw the sweeps into this image file")
    options = parser.parse_args()
    if unknown := set(options.tables) - {*TABLES, "sweep", "sweep-avx2"}:
        parser.error(f"no table is called {', '.join(unknown)}")

    from benchmarks.kernels.peak import CORES, peak, required_host

    peaks = ", ".join(f"{peak(precision) / 1e9:.0f} in {precision}" for precision in ("fp32", "bf16", "int8"))
    print(f"{CORES} cores with {required_host().name}. Peak in billions of operations a second: {peaks}.")
    sweeps = {}
    for name in options.tables or TABLES:
        if name in TABLES:
            TABLES[name]()
        else:
            avx2 = name == "sweep-avx2"
            title = "AVX2 forced on both sides" if avx2 else required_host().name
            sweeps[title] = sweep.sweep(options.seed, options.cases, avx2, options.worst)
    if options.chart and sweeps:
        sweep.chart(sweeps, options.chart)


if __name__ == "__main__":
    main()
