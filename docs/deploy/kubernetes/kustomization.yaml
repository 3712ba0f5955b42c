apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

# Name the registry to which you pushed the images, and their version.
images:
  - {name: grantfs/grantd, newName: grantfs/grantd, newTag: latest}
  - {name: grantfs/node, newName: grantfs/node, newTag: latest}

resources: [service.yaml, deployment.yaml, installer.yaml, runtimeclass.yaml, admission.yaml]

configMapGenerator:
  - name: grantd
    namespace: grantfs
    files: [grantd.yaml, policy.yaml, cluster-keys.json]
  - name: node
    namespace: grantfs-node
    files: [node.yaml, ca.crt]
  - name: handler
    namespace: grantfs-node
    files: [containerd.toml]
