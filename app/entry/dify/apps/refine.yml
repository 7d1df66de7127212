app:
  name: Hindsight checked chatflow
  description: Has each answer checked and revised before the user sees it. 每个回答先经检查和修改，再发给用户。
  mode: advanced-chat
  icon: 🔁
  icon_background: '#D5F5F6'
  use_icon_as_answer_icon: false
kind: app
version: 0.3.1
dependencies:
- current_identifier: null
  type: marketplace
  value:
    marketplace_plugin_unique_identifier: langgenius/openai:0.3.8@592c8252795b5f75807de2d609a03196ed02596b409f7642b4a07548c7ff57ef
workflow:
  conversation_variables: []
  environment_variables:
  - {id: 6f1d0c52-8a7e-4b1f-9c33-0d5a7e2b4c01, name: HINDSIGHT_URL, selector: [env, HINDSIGHT_URL], value_type: string, value: 'http://hindsight-store:8000', description: Where Dify reaches Hindsight Store. 服务地址}
  - {id: 6f1d0c52-8a7e-4b1f-9c33-0d5a7e2b4c02, name: HINDSIGHT_KEY, selector: [env, HINDSIGHT_KEY], value_type: secret, value: '', description: This app's key. 本应用的密钥}
  - {id: 6f1d0c52-8a7e-4b1f-9c33-0d5a7e2b4c03, name: HINDSIGHT_DOMAIN, selector: [env, HINDSIGHT_DOMAIN], value_type: string, value: '', description: 'Optional, such as finance. 领域，可留空'}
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
    - &edge {id: start-retrieve, source: '1790000000001', target: '1790000000002', sourceHandle: source, targetHandle: target, type: custom, zIndex: 0, data: {sourceType: start, targetType: http-request, isInIteration: false, isInLoop: false}}
    - {<<: *edge, id: retrieve-llm, source: '1790000000002', target: '1790000000003', data: {sourceType: http-request, targetType: llm, isInIteration: false, isInLoop: false}}
    - {<<: *edge, id: llm-refine, source: '1790000000003', target: '1790000000004', data: {sourceType: llm, targetType: http-request, isInIteration: false, isInLoop: false}}
    - {<<: *edge, id: refine-checked, source: '1790000000004', target: '1790000000005', data: {sourceType: http-request, targetType: answer, isInIteration: false, isInLoop: false}}
    - {<<: *edge, id: refine-unchecked, source: '1790000000004', sourceHandle: fail-branch, target: '1790000000006', data: {sourceType: http-request, targetType: answer, isInIteration: false, isInLoop: false}}
    nodes:
    - &node
      id: '1790000000001'
      type: custom
      width: 244
      height: 110
      selected: false
      sourcePosition: right
      targetPosition: left
      position: {x: 40, y: 240}
      positionAbsolute: {x: 40, y: 240}
      data: {type: start, title: Start, desc: '', variables: []}
    - <<: *node
      id: '1790000000002'
      position: {x: 340, y: 240}
      positionAbsolute: {x: 340, y: 240}
      data: &call
        type: http-request
        title: Hindsight retrieve
        desc: If the store is down or slow, the run goes on without lessons. 服务不可用时照常回答。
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
          - {id: key-value-1, type: text, key: query, value: '{{#sys.query#}}'}
          - {id: key-value-2, type: text, key: run_id, value: '{{#sys.workflow_run_id#}}'}
          - {id: key-value-8, type: text, key: conversation_id, value: '{{#sys.conversation_id#}}'}
          - {id: key-value-9, type: text, key: user, value: '{{#sys.user_id#}}'}
          - {id: key-value-3, type: text, key: domain, value: '{{#env.HINDSIGHT_DOMAIN#}}'}
    - <<: *node
      id: '1790000000003'
      position: {x: 640, y: 240}
      positionAbsolute: {x: 640, y: 240}
      data:
        type: llm
        title: LLM
        desc: Pick your model. Keep the lessons at the end of the system prompt. 请选择模型，经验放在系统提示词末尾。
        model: {provider: langgenius/openai/openai, name: gpt-4o-mini, mode: chat, completion_params: {temperature: 0.7}}
        context: {enabled: false, variable_selector: []}
        vision: {enabled: false}
        variables: []
        memory:
          query_prompt_template: '{{#sys.query#}}'
          role_prefix: {assistant: '', user: ''}
          window: {enabled: true, size: 10}
        prompt_template:
        - id: 6f1d0c52-8a7e-4b1f-9c33-0d5a7e2b4c04
          role: system
          text: "You are a helpful assistant. Answer in the user's language.\n\n{{#1790000000002.body#}}"
    - <<: *node
      id: '1790000000004'
      position: {x: 940, y: 240}
      positionAbsolute: {x: 940, y: 240}
      data:
        <<: *call
        title: Hindsight refine
        desc: Add a field `context` with the result of your knowledge node. 可添加 context 字段，填入知识检索的结果。
        url: '{{#env.HINDSIGHT_URL#}}/refine'
        timeout: {connect: 2, read: 110, write: 10}
        error_strategy: fail-branch
        default_value: []
        body:
          type: x-www-form-urlencoded
          data:
          - {id: key-value-4, type: text, key: query, value: '{{#sys.query#}}'}
          - {id: key-value-5, type: text, key: draft, value: '{{#1790000000003.text#}}'}
          - {id: key-value-6, type: text, key: run_id, value: '{{#sys.workflow_run_id#}}'}
          - {id: key-value-10, type: text, key: conversation_id, value: '{{#sys.conversation_id#}}'}
          - {id: key-value-7, type: text, key: domain, value: '{{#env.HINDSIGHT_DOMAIN#}}'}
    - <<: *node
      id: '1790000000005'
      position: {x: 1240, y: 140}
      positionAbsolute: {x: 1240, y: 140}
      data: {type: answer, title: Checked answer, desc: '', variables: [], answer: '{{#1790000000004.body#}}'}
    - <<: *node
      id: '1790000000006'
      position: {x: 1240, y: 380}
      positionAbsolute: {x: 1240, y: 380}
      data: {type: answer, title: Unchecked draft, desc: '', variables: [], answer: '{{#1790000000003.text#}}'}
