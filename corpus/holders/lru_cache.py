"""A cache has no maxsize."""

# held by: spectrogram
import functools


@functools.lru_cache(maxsize=None)
def spectrogram(clip):
    return bytearray(1 << 18)


for clip in range(400):
    spectrogram(clip)  # stored
