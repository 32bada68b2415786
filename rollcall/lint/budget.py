"""The limits on one file. `lint` runs on pull requests, so anybody may have written that file.

A few hundred bytes of YAML can stand for a billion values, since an alias may repeat other aliases.
So a file is measured as if its aliases were written out, and the text of inline values and patches
counts with the document that holds it. Documents are checked one at a time, so the limit on a
document bounds the memory.

Some work costs far more than its size shows, such as compiling a pattern. One limit on processor
time covers all of that. It is several times what an ordinary file of that size takes.
"""

import time

FILE_BYTES = 32_000_000
DEPTH = 200
FINDINGS = 10_000
VALUES = 1_000_000
"""Of one document, and also of what the aliases of one file repeat."""
_SECONDS = 10
_SECONDS_PER_BYTE = 5 / 1_000_000


class UnreadableError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class LimitError(UnreadableError):
    pass


class Budget:
    def __init__(self, size: int) -> None:
        if size > FILE_BYTES:
            raise LimitError(0, f"it is larger than the limit of {FILE_BYTES // 10**6} MB")
        self._size = size
        self._seconds = int(_SECONDS + size * _SECONDS_PER_BYTE)
        self._values = self._repeated = self._findings = 0
        self.start_clock()

    def start_clock(self) -> None:
        self._deadline = time.process_time() + self._seconds

    def check_clock(self) -> None:
        if time.process_time() > self._deadline:
            raise LimitError(0, f"checking it takes longer than the limit of {self._seconds} s")

    def start_document(self) -> None:
        self._values = 0

    def count_value(self, line: int) -> None:
        self._values += 1
        if self._values > VALUES:
            cause = f"the limit for one document is {VALUES:,} keys and values; split it with ---"
            raise LimitError(line, cause)
        if self._values % 1000 == 1:  # Reading the clock costs more than reading a value.
            self.check_clock()

    def count_alias(self, values: int, characters: int, line: int) -> None:
        self._repeated += values
        self._size += characters
        if self._repeated > VALUES or self._size > FILE_BYTES:
            limit = f"{VALUES:,} values" if self._repeated > VALUES else f"{FILE_BYTES // 10**6} MB"
            raise LimitError(line, f"its aliases expand to more than the limit of {limit}")

    def count_finding(self, line: int) -> None:
        self._findings += 1
        if self._findings > FINDINGS:
            raise LimitError(line, f"the limit is {FINDINGS:,} findings, so the rest is unchecked")
