"""Reproduce both articles into results/articles.md."""

import cliff
import convnetjs
import dqn
import td_examples
from common import publish_claims

if __name__ == "__main__":
    publish_claims(
        "articles", "The two articles, claim by claim", [td_examples, cliff, dqn, convnetjs]
    )
