"""The cost of a calibrated frame in each of pgc-train's sizes, with random weights."""

import click

import material
from pgc_runtime import Classifier
from pgc_runtime.cli.bench import WHOLE_FRAME, bench
from timing import processor


@click.command(help=__doc__)
@click.option("--threads", default=1)
def main(threads: int) -> None:
    print(f"{processor()}, {threads} thread(s); milliseconds for a 720p frame")
    for size in material.SIZES:
        parts = [f"{sum(x.numel() for x in material.random_model(size).parameters()) / 1e6:.1f} M"]
        for precision in ("fp32", "int8"):
            classifier = Classifier(material.bundle(size, precision), threads=threads)
            stages = bench(classifier, seconds=5, most_rounds=100).stages
            cold, warm = stages[WHOLE_FRAME], stages["new picture, same sound"]
            parts.append(f"{precision} {cold.median_ms:.0f}, same sound {warm.median_ms:.0f}")
        print(f"{size}: {'; '.join(parts)}")


if __name__ == "__main__":
    main()
