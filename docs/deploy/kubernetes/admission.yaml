# Without the RuntimeClass, a pod that has a grant would start with no workspace and no confinement.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: grantfs-runtime-class}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: has-grant
      expression: has(object.metadata.annotations) && 'io.grantfs.grant' in object.metadata.annotations
  validations:
    - expression: has(object.spec.runtimeClassName) && object.spec.runtimeClassName.matches('^grantfs(-|$)')
      message: "a pod with a grant is not confined without the RuntimeClass: add runtimeClassName: grantfs"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: grantfs-runtime-class}
spec: {policyName: grantfs-runtime-class, validationActions: [Deny]}
---
# The role of `grantfs serve` lets it create pods. This keeps them to sandboxes, and keeps other pods from among them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: grantfs-sandboxes}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: of-the-service
      expression: >-
        request.namespace == 'grantfs-sandboxes' || request.userInfo.username == 'system:serviceaccount:grantfs:serve'
  variables:
    - {name: pod, expression: object.spec}
  validations:
    - expression: >-
        request.namespace == 'grantfs-sandboxes' && request.userInfo.username == 'system:serviceaccount:grantfs:serve'
      message: only grantfs serve creates pods in the namespace grantfs-sandboxes, and it creates none elsewhere
    - expression: has(variables.pod.runtimeClassName) && variables.pod.runtimeClassName == 'grantfs'
      message: "a pod of grantfs serve needs runtimeClassName: grantfs"
    - expression: >-
        !has(variables.pod.hostNetwork) && !has(variables.pod.hostPID) && !has(variables.pod.hostIPC) &&
        !has(variables.pod.nodeName)
      message: a pod of grantfs serve cannot share a node's namespaces or choose its node
    - expression: "!has(variables.pod.volumes) && !has(variables.pod.initContainers)"
      message: a pod of grantfs serve has no volumes and no init containers
    - expression: >-
        variables.pod.containers.all(c, !has(c.envFrom) && (!has(c.env) || c.env.all(e, !has(e.valueFrom))))
      message: a pod of grantfs serve takes no variables from the cluster
    - expression: >-
        variables.pod.containers.all(c, !has(c.ports) && !has(c.lifecycle) &&
          !has(c.startupProbe) && !has(c.livenessProbe) && !has(c.readinessProbe))
      message: a pod of grantfs serve has no ports, hooks or probes, which would use the node's network
    - expression: >-
        variables.pod.containers.all(c, !has(c.securityContext)) &&
        (!has(variables.pod.securityContext) || size(dyn(variables.pod.securityContext)) == 0)
      message: a pod of grantfs serve has no securityContext, so that it cannot be privileged
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: grantfs-sandboxes}
spec: {policyName: grantfs-sandboxes, validationActions: [Deny]}
