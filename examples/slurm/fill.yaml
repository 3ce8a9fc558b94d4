# For `huddle slurm fill --config`. These are the orders of DESI's pipeline, which also apply with no config.
# The first entry whose prefix starts the name of the reservation's partition is used.
partitions:
  - prefix: gpu
    # Classes are prefixes of job names. A job of no class stays where it is.
    order: [nightlyflat, flat, ztile, tilenight, zpix]
    # A class with over 20 times the backlog of flat takes second place. If both have, ztile leads.
    promote:
      - {class: tilenight, over: flat, ratio: 20}
      - {class: ztile, over: flat, ratio: 20}
  - prefix: regular
    # Later DESI releases use [psfnight, arc, ccdcalib, biasnight, biaspdark, linkcal].
    order: [linkcal, ccdcalib, psfnight, arc]
