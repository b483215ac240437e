import os
import re
import select


def read_until(descriptor, pattern):
    seen = b""
    while not (found := re.search(pattern, seen)):
        assert select.select([descriptor], [], [], 30)[0], seen
        data = os.read(descriptor, 1 << 16)
        assert data, seen
        seen += data
    return found
