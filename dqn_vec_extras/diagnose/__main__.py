from dqn_vec_extras.diagnose import main

if __name__ == "__main__":
    main()
