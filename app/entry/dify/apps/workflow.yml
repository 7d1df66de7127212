app:
  name: Hindsight memory
  description: Publish it as a tool for any app. Call it with action=retrieve before the answer, and with action=report after it. 发布为工具供多个应用共用：回答前用 retrieve，回答后用 report。
  mode: workflow
  icon: 🧠
  icon_background: '#D5F5F6'
  use_icon_as_answer_icon: false
kind: app
version: 0.3.1
dependencies: []
workflow:
  conversation_variables: []
  environment_variables:
  - {id: 2b7c9e10-3f44-4a6d-8e21-5c9f1a7d3e01, name: HINDSIGHT_URL, selector: [env, HINDSIGHT_URL], value_type: string, value: 'http://hindsight-store:8000', description: Where Dify reaches Hindsight Store. 服务地址}
  - {id: 2b7c9e10-3f44-4a6d-8e21-5c9f1a7d3e02, name: HINDSIGHT_KEY, selector: [env, HINDSIGHT_KEY], value_type: secret, value: '', description: This workflow's key. 本工作流的密钥}
  features:
    file_upload: {enabled: false}
    opening_statement: ''
    retriever_resource: {enabled: false}
    sensitive_word_avoidance: {enabled: false}
    speech_to_text: {enabled: false}
    suggested_questions: []
    suggested_questions_after_answer: {enabled: false}
    text_to_speech: {enabled: false, language: '', voice: ''}
  graph:
    viewport: {x: 0, y: 0, zoom: 0.8}
    edges:
    - &edge {id: start-branch, source: '1790000000011', target: '1790000000012', sourceHandle: source, targetHandle: target, type: custom, zIndex: 0, data: {sourceType: start, targetType: if-else, isInIteration: false, isInLoop: false}}
    - {<<: *edge, id: branch-retrieve, source: '1790000000012', sourceHandle: 'true', target: '1790000000013', data: {sourceType: if-else, targetType: http-request, isInIteration: false, isInLoop: false}}
    - {<<: *edge, id: retrieve-end, source: '1790000000013', target: '1790000000014', data: {sourceType: http-request, targetType: end, isInIteration: false, isInLoop: false}}
    - {<<: *edge, id: branch-reflect, source: '1790000000012', sourceHandle: 'false', target: '1790000000015', data: {sourceType: if-else, targetType: http-request, isInIteration: false, isInLoop: false}}
    - {<<: *edge, id: reflect-feedback, source: '1790000000015', target: '1790000000016', data: {sourceType: http-request, targetType: http-request, isInIteration: false, isInLoop: false}}
    - {<<: *edge, id: feedback-end, source: '1790000000016', target: '1790000000017', data: {sourceType: http-request, targetType: end, isInIteration: false, isInLoop: false}}
    nodes:
    - &node
      id: '1790000000011'
      type: custom
      width: 244
      height: 110
      selected: false
      sourcePosition: right
      targetPosition: left
      position: {x: 40, y: 240}
      positionAbsolute: {x: 40, y: 240}
      data:
        type: start
        title: Start
        desc: ''
        variables:
        - {variable: action, label: retrieve or report, type: select, required: true, default: retrieve, max_length: 48, options: [retrieve, report]}
        - &long {variable: query, label: What the user asked 用户的问题, type: paragraph, required: true, max_length: 100000, options: []}
        - {<<: *long, variable: run_id, label: The calling app's sys.workflow_run_id, type: text-input, max_length: 200}
        - {<<: *long, variable: answer, label: The answer 回答, required: false, default: ''}
        - {<<: *long, variable: steps, label: Tool calls or a log 执行步骤, required: false, default: '', max_length: 1000000}
        - &short {variable: outcome, label: success or failure 成功或失败, type: text-input, required: false, default: '', max_length: 200, options: []}
        - {<<: *long, variable: user_feedback, label: What the user said of it 用户反馈, required: false, default: ''}
        - {<<: *short, variable: domain, label: Domain 领域}
        - {<<: *short, variable: conversation_id, label: The calling app's sys.conversation_id}
        - {<<: *short, variable: user, label: The calling app's sys.user_id}
    - <<: *node
      id: '1790000000012'
      position: {x: 340, y: 240}
      positionAbsolute: {x: 340, y: 240}
      data:
        type: if-else
        title: Before the answer?
        desc: ''
        cases:
        - id: 'true'
          case_id: 'true'
          logical_operator: and
          conditions:
          - {id: is-retrieve, variable_selector: ['1790000000011', action], varType: string, comparison_operator: is, value: retrieve}
    - <<: *node
      id: '1790000000013'
      position: {x: 640, y: 120}
      positionAbsolute: {x: 640, y: 120}
      data: &call
        type: http-request
        title: Hindsight retrieve
        desc: If the store is down or slow, the run goes on. 服务不可用时照常运行。
        method: post
        url: '{{#env.HINDSIGHT_URL#}}/retrieve'
        params: format:text
        headers: ''
        variables: []
        authorization: {type: api-key, config: {type: bearer, api_key: '{{#env.HINDSIGHT_KEY#}}'}}
        timeout: {connect: 2, read: 3, write: 3}
        retry_config: {retry_enabled: false, max_retries: 0, retry_interval: 100}
        error_strategy: default-value
        default_value:
        - {key: body, type: string, value: ''}
        - {key: status_code, type: number, value: 0}
        - {key: headers, type: object, value: '{}'}
        body:
          type: x-www-form-urlencoded
          data:
          - {id: key-value-1, type: text, key: query, value: '{{#1790000000011.query#}}'}
          - &run {id: key-value-2, type: text, key: run_id, value: '{{#1790000000011.run_id#}}'}
          - &domain {id: key-value-3, type: text, key: domain, value: '{{#1790000000011.domain#}}'}
          - &conversation {id: key-value-9, type: text, key: conversation_id, value: '{{#1790000000011.conversation_id#}}'}
          - &user {id: key-value-10, type: text, key: user, value: '{{#1790000000011.user#}}'}
    - <<: *node
      id: '1790000000014'
      position: {x: 940, y: 120}
      positionAbsolute: {x: 940, y: 120}
      data: {type: end, title: Lessons, desc: '', outputs: [{variable: lessons, value_type: string, value_selector: ['1790000000013', body]}]}
    - <<: *node
      id: '1790000000015'
      position: {x: 640, y: 380}
      positionAbsolute: {x: 640, y: 380}
      data:
        <<: *call
        title: Hindsight reflect
        url: '{{#env.HINDSIGHT_URL#}}/reflect'
        params: ''
        body:
          type: x-www-form-urlencoded
          data:
          - {id: key-value-4, type: text, key: input, value: '{{#1790000000011.query#}}'}
          - {id: key-value-5, type: text, key: steps, value: '{{#1790000000011.steps#}}'}
          - {id: key-value-6, type: text, key: output, value: '{{#1790000000011.answer#}}'}
          - &outcome {id: key-value-7, type: text, key: outcome, value: '{{#1790000000011.outcome#}}'}
          - {id: key-value-8, type: text, key: user_feedback, value: '{{#1790000000011.user_feedback#}}'}
          - *run
          - *domain
          - *conversation
          - *user
    - <<: *node
      id: '1790000000016'
      position: {x: 940, y: 380}
      positionAbsolute: {x: 940, y: 380}
      data:
        <<: *call
        title: Hindsight feedback
        url: '{{#env.HINDSIGHT_URL#}}/feedback'
        params: ''
        body: {type: x-www-form-urlencoded, data: [*run, *outcome]}
    - <<: *node
      id: '1790000000017'
      position: {x: 1240, y: 380}
      positionAbsolute: {x: 1240, y: 380}
      data: {type: end, title: Reported, desc: '', outputs: [{variable: reflection, value_type: string, value_selector: ['1790000000015', body]}]}
