# The partition templates of Ascend chips, in the format of openFuyao's ConfigMap.
vnpus:
- chipName: 310P3
  aiCore: 8
  aiCPU: 7
  templates:
  - {name: vir01, aiCore: 1, aiCPU: 1}
  - {name: vir02, aiCore: 2, aiCPU: 2}
  - {name: vir02_1c, aiCore: 2, aiCPU: 1}
  - {name: vir04, aiCore: 4, aiCPU: 4}
  - {name: vir04_3c, aiCore: 4, aiCPU: 3}
- chipName: 910A
  aiCore: 30
  templates:
  - {name: vir02, aiCore: 2}
  - {name: vir04, aiCore: 4}
  - {name: vir08, aiCore: 8}
  - {name: vir16, aiCore: 16}
- chipName: 910B2
  aiCore: 24
  aiCPU: 6
  templates:
  - {name: vir03_1c_8g, aiCore: 3, aiCPU: 1}
  - {name: vir06_1c_16g, aiCore: 6, aiCPU: 1}
  - {name: vir12_3c_32g, aiCore: 12, aiCPU: 3}
- chipName: 910B3
  aiCore: 20
  aiCPU: 7
  templates: &of-64g
  - {name: vir05_1c_16g, aiCore: 5, aiCPU: 1}
  - {name: vir10_3c_32g, aiCore: 10, aiCPU: 3}
- {chipName: 910B4-1, aiCore: 20, aiCPU: 7, templates: *of-64g}
- {chipName: 910C, aiCore: 20, aiCPU: 7, templates: *of-64g}
- chipName: 910B4
  aiCore: 20
  aiCPU: 7
  templates:
  - {name: vir05_1c_8g, aiCore: 5, aiCPU: 1}
  - {name: vir10_3c_16g, aiCore: 10, aiCPU: 3}
