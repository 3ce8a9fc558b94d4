"""Stops a gang without failing its workload, and lets the workload queue again.

    decided -> budgets checked -> Gangs written -> suspended and marked -> pods gone -> resumed and unmarked

The mark is written with the suspension, and removed with it. So whoever finds a marked workload, such as the
next leader or `huddle release`, knows that it is Huddle's to resume.
"""
