"""Operations with weights."""
