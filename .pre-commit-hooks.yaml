- id: clpolicy-lint
  name: clpolicy lint
  description: Check clpolicy device policies.
  entry: clpolicy lint
  language: python
  files: (^|/)([^/]*[._-])?policy\.ya?ml$
