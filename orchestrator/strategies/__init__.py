"""How a group trains together. Each strategy is one package."""
