"""Runs a fuzzer: makes inputs, spoils some, checks each, and keeps the one that fails."""

import argparse
import faulthandler
import random
import re
import resource
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

EXTREMES = [0, 1, 3, 4, 5, 255, 2**31 - 1, 2**32 - 1]

_SECONDS_FOR_ONE = 5
_MOST_GROWTH_KIB = 1 << 20
_KEPT_FOR_AN_OUTCOME = 8


class Fuzzer(NamedTuple):
    generate: Callable[[random.Random], bytes]
    """Makes one input, well formed or nearly so."""
    check: Callable[[bytes], str]
    """Names what became of an input, as `cause` does for a refusal. Raises if that is a fault."""

    def outcomes(
        self, seed: int, before: Callable[[bytes], object] = len
    ) -> Iterator[tuple[bytes, str]]:
        """Inputs without end, each with its outcome. `before` sees each before it is checked.

        A third are spoiled copies of earlier ones. These are drawn by outcome, so that rare
        paths are explored as often as common ones.
        """
        rng, kept = random.Random(seed), {}
        while True:
            if kept and rng.random() < 1 / 3:
                data = spoiled(rng.choice(kept[rng.choice(list(kept))]), rng)
            else:
                data = self.generate(rng)
            before(data)
            outcome = self.check(data)
            kept[outcome] = [data, *kept.get(outcome, [])][:_KEPT_FOR_AN_OUTCOME]
            yield data, outcome

    def briefly(self, count: int, seed: int = 0) -> Counter[str]:
        """The form for tests: how often each outcome came, in `count` inputs."""
        return Counter(outcome for _, outcome in islice(self.outcomes(seed), count))

    def main(self) -> None:
        parser = argparse.ArgumentParser()
        parser.add_argument("--seconds", type=float, default=60, help="of CPU time")
        parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
        parser.add_argument("--replay", type=Path, help="check just this saved input")
        flags = parser.parse_args()
        if flags.replay:
            print(self.check(flags.replay.read_bytes()))
            return
        saved = Path(f"fuzz-failure-{flags.seed}.bin")
        print(f"Seed {flags.seed}. An input that fails is left in {saved}.", flush=True)
        counts = self._run(flags.seed, flags.seconds, saved)
        saved.unlink()
        for outcome, count in counts.most_common():
            print(f"{count:>11,}  {outcome}")
        print(f"{counts.total():>11,}  in {flags.seconds:g} s of CPU time, and no failure")

    def _run(self, seed: int, seconds: float, saved: Path) -> Counter[str]:
        counts, end, start_kib = Counter(), time.process_time() + seconds, _peak_kib()
        # A crash or a hang may be in native code, so the input is saved first, and the timer's
        # signal prints the stack and then kills the process.
        faulthandler.enable()
        faulthandler.register(signal.SIGPROF, chain=True)
        with saved.open("wb", buffering=0) as file:

            def before(data: bytes) -> None:
                file.seek(0)
                file.truncate(file.write(data))
                signal.setitimer(signal.ITIMER_PROF, _SECONDS_FOR_ONE)

            for _, outcome in self.outcomes(seed, before):
                signal.setitimer(signal.ITIMER_PROF, 0)
                assert _peak_kib() - start_kib < _MOST_GROWTH_KIB, "memory grew by a GiB"
                counts[outcome] += 1
                if time.process_time() > end:
                    break
        return counts


def cause(error: object) -> str:
    """A refusal's message without its values, so that refusals of a kind are counted together."""
    assert str(error), "a refusal names no cause"
    return "refused: " + re.sub(r'"(\\"|[^"])*("|$)|\[.*?\]|-?\d[\d,.e+]*', "_", str(error))[:70]


def spoiled(data: bytes, rng: random.Random) -> bytes:
    """`data` with a few bytes changed, added, repeated or cut."""
    changed = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, how = rng.randrange(len(changed) or 1), rng.random()
        if how < 0.25:
            changed[at : at + 1] = rng.randbytes(1)
        elif how < 0.5:
            changed[at : at + 1] = [sum(changed[at : at + 1]) ^ 1 << rng.randrange(8)]
        elif how < 0.8:
            at -= at % rng.choice([1, 4])
            changed[at : at + 4] = rng.choice(EXTREMES).to_bytes(4, "little")
        elif how < 0.87:
            changed[at:at] = rng.randbytes(rng.randrange(9))
        elif how < 0.94:
            start = rng.randrange(len(changed) or 1)
            changed[at:at] = changed[start : start + rng.randrange(64)]
        else:
            del changed[at : rng.choice([at + 1, at + 8, None])]
    return bytes(changed)


def _peak_kib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
