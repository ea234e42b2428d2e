"""Local search on linear rows, guided by Lagrangian prices: covering, knapsacks, and assignment with capacities."""
