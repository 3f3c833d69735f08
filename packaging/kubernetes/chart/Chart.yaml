apiVersion: v2
name: fracgpu-kube
description: Offers fracgpu's GPU shares to Kubernetes
version: 0.2.0
