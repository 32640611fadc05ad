"""How hosts come to trust each other: the certificate authority, tokens and enrolment."""
