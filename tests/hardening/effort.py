"""`LAMINA_TEST_EFFORT=20 make test-hardening` soaks, fuzzes and tries sizes for twenty times as long."""

import os

EFFORT = int(os.environ.get("LAMINA_TEST_EFFORT", "1"))
