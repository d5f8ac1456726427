"""Array types and containers: bags, columns, and arrays that live on disk."""
