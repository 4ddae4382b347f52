"""What calling a link without hooks costs over calling its `forward`: python link_call.py"""

import timeit

import kusari

CALLS = 20_000


class Identity(kusari.Link):
    def forward(self, x):
        return x


def main():
    timers = [
        timeit.Timer(code, globals={"link": Identity()}) for code in ("link(1)", "link.forward(1)")
    ]
    # The two take turns and the best round counts, which keeps other load out of the figure.
    rounds = [[timer.timeit(CALLS) for timer in timers] for _ in range(100)]
    call, forward = (min(times) / CALLS * 1e6 for times in zip(*rounds, strict=True))
    print(f"link(x) {call:.3f} µs, link.forward(x) {forward:.3f} µs: {call - forward:.3f} µs more")


if __name__ == "__main__":
    main()
