"""Checks a certificate. It shares no bound or search code with the verifier; see docs/certificates.md."""
