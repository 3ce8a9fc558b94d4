"""Doubles of the third-party controllers that cannot be installed in the sandbox.

    await cluster.start_controller(JobSetController())      # in a cluster test
    async with running(sandbox, JobSetController()): ...    # anywhere else

A double installs its CRDs, serves its mutating webhook, and leaves pods to Kubernetes' own controllers.
Each module names the version that it follows, and what it leaves out.
"""
