"""Operations that are tuned for CPU."""
