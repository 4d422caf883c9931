"""Tells a GraphQL document that only reads from one that may write."""

import re

MAX_TOKENS = 20_000  # bounds the parser's time
# Parsers disagree on whether these control characters and line breaks end a comment.
# One of them could therefore hide a second operation.
_DISPUTED = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x85\u2028\u2029]|\r(?!\n)")


def only_queries(document: str) -> bool:
    """Tells whether a document parses and holds only queries and their fragments, so that none of it can write."""
    if _DISPUTED.search(document):
        return False
    import graphql  # slow to load, and most runs never need it

    try:
        definitions = graphql.parse(document, no_location=True, max_tokens=MAX_TOKENS).definitions
    except (graphql.GraphQLError, RecursionError):
        return False
    operations = [each for each in definitions if not isinstance(each, graphql.FragmentDefinitionNode)]
    return bool(operations) and all(
        isinstance(each, graphql.OperationDefinitionNode) and each.operation is graphql.OperationType.QUERY
        for each in operations
    )
