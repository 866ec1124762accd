import pytest
from support import IS_EMULATED

if not IS_EMULATED:
    pytest.exit("these tests change the machine's settings; scripts/test runs them in a guest", 2)
