"""How much faster the hardest proofs of each list get with more threads, up to the cores that it may use."""

import argparse
import statistics
from pathlib import Path

import preshrunk
from preshrunk.formats.instances import read_instances
from preshrunk.model.threads import available_cores


def row(path: Path, counts: list[int], options: argparse.Namespace) -> list[str]:
    problems = [
        (preshrunk.load_network(instance.network), preshrunk.read_query(instance.spec))
        for instance in read_instances(path)
    ]
    answers = [preshrunk.verify(*problem, threads=1, timeout=options.timeout) for problem in problems]
    proved = [number for number, answer in enumerate(answers) if answer.verdict == "unsat"]
    hardest = sorted(proved, key=lambda number: -answers[number].seconds)[: options.hardest]

    def seconds(threads: int) -> float:
        return sum(preshrunk.verify(*problems[number], threads=threads).seconds for number in hardest)

    one, *more = (statistics.median(seconds(count) for _ in range(options.repeats)) for count in counts)
    return [str(path), f"{one:.2f} s", *(f"{one / each:.2f}" for each in more)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", nargs="+", type=Path, help="instances.csv files")
    parser.add_argument("--hardest", type=int, default=8, help="how many proofs of each list")
    parser.add_argument("--repeats", type=int, default=3, help="the median of these is taken")
    parser.add_argument("--timeout", type=float, default=20, help="slower instances are left out")
    options = parser.parse_args()
    counts = [2**power for power in range(available_cores().bit_length())]
    print("| List | One thread |", " | ".join(f"Gain with {count}" for count in counts[1:]), "|")
    print("|---" * (len(counts) + 1) + "|")
    for path in options.lists:
        print("|", " | ".join(row(path, counts, options)), "|", flush=True)


if __name__ == "__main__":
    main()
