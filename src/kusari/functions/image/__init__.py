"""Operations on the geometry of images."""
