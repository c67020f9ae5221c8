"""Runs on a device, sent afresh over each connection: releases, supervision and logs.

Standard library only, Python 3.8 or newer. Every import here is paid for on every device in every command, so the
slow ones (typing, pathlib, subprocess, zipfile) stay out of the common path.
"""
