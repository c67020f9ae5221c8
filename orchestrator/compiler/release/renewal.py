"""When a certificate is renewed. Kept apart, so that `status` need not import the cryptography package."""

from datetime import timedelta

RENEWAL = timedelta(days=180)  # before a certificate expires
