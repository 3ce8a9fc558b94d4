"""Who runs next: order, reservations, holds for starving gangs, and preemption."""
