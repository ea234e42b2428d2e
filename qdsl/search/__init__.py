"""What every solver shares: the budget, the solution pool, stopping rules, tasks and statuses."""
