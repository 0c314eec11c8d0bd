import io
import itertools
import random


class Dice(random.Random):
    """Draws from the fuzzer's bytes, so that a small change in them is a small change in the input."""

    def __init__(self, data):
        super().__init__(0)
        self._data = io.BytesIO(data)

    def getrandbits(self, k):
        drawn = self._data.read((k + 7) // 8)
        return int.from_bytes(drawn) % (1 << k) if drawn else super().getrandbits(k)

    def random(self):
        return self.getrandbits(16) / (1 << 16)


def soup(dice, words, most=12):
    """Text made of a parser's own words."""
    return "".join(dice.choice(words) for _ in range(dice.randint(0, most)))


def chunks(dice, data):
    cuts = sorted(dice.randint(0, len(data)) for _ in range(dice.randrange(6)))
    return [data[start:end] for start, end in itertools.pairwise([0, *cuts, len(data)])]
