"""Arithmetic on whole numbers, which stays exact where floats would not."""


def divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
