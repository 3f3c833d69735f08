name: fracgpu-sim
arch: ${ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
maintainer: The fracgpu maintainers
description: Simulated GPU hosts for fracgpu
homepage: https://github.com/fracgpu/fracgpu
license: Apache-2.0
section: devel
contents:
  - {src: "${PROGRAMS}/fracgpu-sim", dst: /usr/bin/fracgpu-sim, expand: true}
overrides:
  deb: {depends: [fracgpu, gcc, libc6-dev]}
  rpm: {depends: [fracgpu, gcc]}
