"""Reproduce both articles into results/articles.md."""

from article import cliff, convnetjs, dqn, td_examples
from common import publish_claims

if __name__ == "__main__":
    publish_claims(
        "articles", "The two articles, claim by claim", [td_examples, cliff, dqn, convnetjs]
    )
