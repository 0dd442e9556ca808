"""Keeps Google's Python clients from looking for credentials, in every process of a bucket test."""

import google.auth


def no_default_credentials(*_, **__):
    from google.auth.exceptions import DefaultCredentialsError

    raise DefaultCredentialsError("the tests have no credentials")


# Orbax makes such clients to ask what kind of bucket it has, and goes on without the answer.
google.auth.default = no_default_credentials
