"""Operations that draw random numbers, from the global stream of the array module."""
